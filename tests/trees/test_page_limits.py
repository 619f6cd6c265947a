"""The limits on a page of a tree's listing, and on one of its index."""

import pytest

from hropedb import LimitError, limits
from hropedb.protocol.service import At


def test_a_listing_has_a_largest_page(embedded):
    embedded.tree("t").commit({"a": "x"})
    most, files = limits.TREE_PAGE_FILES.most, embedded._service.tree_files
    assert files(At("t"), "", True, None, most).cursor is None
    with pytest.raises(LimitError, match="tree_page_files"):
        files(At("t"), "", True, None, most + 1)


def test_an_index_page_that_could_not_be_read_is_not_written(embedded, monkeypatch):
    monkeypatch.setattr(limits, "TREE_PAGE_BYTES", limits.TREE_PAGE_BYTES._replace(most=200))
    tree = embedded.tree("t")
    tree.commit({"a": "x"})
    with pytest.raises(LimitError, match="tree_page_bytes"):
        tree.commit({"b" * 200: "y"})
    assert tree.files() == ["a"]
