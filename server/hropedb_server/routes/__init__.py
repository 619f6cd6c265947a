"""The routes. Each module has `routes`, and is listed in `hropedb_server.app`."""
