"""The limits of trees."""

from hropedb.limits import Limit

TREE_FILES = Limit("tree_files", 1_000_000)
PATH_BYTES = Limit("path_bytes", 4095)
TREE_PAGE_FILES = Limit("tree_page_files", 100_000)
TREE_PAGE_BYTES = Limit("tree_page_bytes", 16 << 20)
