"""The REST server: routes, access, limits and the gateway. It holds no versioning logic."""
