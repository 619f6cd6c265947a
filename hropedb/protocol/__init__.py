"""The service, its operations and their wire form: declared once, for client and server."""
