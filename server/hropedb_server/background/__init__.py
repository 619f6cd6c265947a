"""Work that runs beside the event loop: threads, shared commits, and what a server does unasked."""
