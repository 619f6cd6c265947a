"""A store as an fsspec file system: `fsspec.filesystem("hropedb", store=FOLDER_OR_URL)`."""

from hropedb.extras import needs_extra

with needs_extra("fsspec"):
    from hropedb.integrations.fsspec.filesystem import HropeFileSystem

__all__ = ["HropeFileSystem"]
