"""Every operation on a store, written once, over any backend. `service` is the way in."""
