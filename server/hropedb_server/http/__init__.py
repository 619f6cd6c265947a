"""From a request to a route, and from its result to a response."""
