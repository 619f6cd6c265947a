"""The gateway's exchanges, kept in the store: a document a conversation, a snapshot an exchange.

A snapshot's content is the request and its answer, so each turn shares its history with the last.
Its meta holds the times and the usage, so the catalog can list exchanges without reading one.
"""
