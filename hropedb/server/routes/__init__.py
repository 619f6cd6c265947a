"""The routes. Each module has `routes`, and is listed in `hropedb.server.app`."""
