"""A store as an fsspec file system: `fsspec.filesystem("hropedb", store=FOLDER_OR_URL)`."""

from hropedb.integrations.fsspec.filesystem import HropeFileSystem

__all__ = ["HropeFileSystem"]
