"""Trees: a folder's files as one document of bytes. docs/format.md defines the layout."""
