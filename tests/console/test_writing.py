"""Changing a store, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.console.conftest import code, press


def commit(page, text):
    page.locator("textarea").fill(text)
    press(page, "Commit to main")


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_an_edit_keeps_the_line_ends(embedded, page, end):
    main = embedded.create("a", end.join(["", "één", "two"]))
    page.goto("content?doc=a")
    press(page, "Edit")
    commit(page, page.locator("textarea").input_value().replace("two", "2\n"))
    assert code(page) == ["", "één", "2"]
    assert main.read() == end.join(["", "één", "2", ""])


def test_an_edit_of_a_long_document_touches_only_its_lines(embedded, page):
    lines = [f"line {number}\n" for number in range(7000)]
    main = embedded.create("a", "".join(lines))
    page.goto("edit?doc=a&at=main&start=500")
    commit(page, "short")
    code(page)
    assert main.read() == "".join([*lines[:500], "short\n", *lines[5500:]])


def test_what_a_browser_would_alter_is_not_edited(embedded, page):
    embedded.put("a", "one\r\ntwo\n")
    assert page.goto("edit?doc=a&at=main").status == 400
    expect(page.get_by_role("alert")).to_contain_text("two kinds of line end")


def test_an_edit_against_a_moved_head_is_merged(embedded, page):
    main = embedded.create("a", "one\ntwo\nthree\n")
    page.goto("edit?doc=a&at=main")
    main.replace("one", "1")
    commit(page, "one\ntwo\n3\n")
    assert code(page) == ["1", "two", "3"]
    assert embedded.branches("a") == ["main"]


def test_edits_that_clash_are_both_kept_until_someone_chooses(embedded, page):
    main = embedded.create("a", "one\ntwo\nthree\n")
    page.goto("edit?doc=a&at=main")
    main.replace("one", "theirs")
    commit(page, "mine\ntwo\nthree\n")
    expect(page.get_by_role("alert")).to_contain_text("Your text is safe")
    texts = {embedded.checkout("a", name).read() for name in embedded.branches("a")}
    assert texts == {"mine\ntwo\nthree\n", "theirs\ntwo\nthree\n"}
    main.replace("three", "later still")
    page.get_by_label("Your own text").fill("theirs and mine\n")
    press(page, "Finish the merge")
    assert code(page) == ["theirs and mine", "two", "later still"]
    assert embedded.branches("a") == ["main"]


def test_a_refused_edit_gives_the_text_back(embedded, page):
    embedded.put("a", "one\n")
    embedded.set_quota("a", max_bytes=500)
    page.goto("edit?doc=a&at=main")
    commit(page, text := "long " * 200)
    expect(page.get_by_role("alert")).to_contain_text("quota")
    expect(page.locator("textarea")).to_have_value(text)


def test_a_trees_conflicts_are_resolved_on_the_page(embedded, page):
    main = embedded.tree("t")
    main.commit({"a.txt": "one\n", "b.bin": b"\0", "c.txt": "one\n"})
    main.fork("draft").commit({"a.txt": "theirs\n", "b.bin": b"\0\1", "c.txt": None})
    main.commit({"a.txt": "ours\n", "b.bin": b"\0\2", "c.txt": "changed\n"})
    page.goto("files?doc=t")
    press(page, "Merge")
    press(page, "Preview")
    press(page, "Merge draft into main")
    for number, choice in enumerate(["both", "ours", "theirs"]):
        page.check(f"[name=choice-{number}][value={choice}]")
    press(page, "Finish the merge")
    page.wait_for_url("**/files?*")
    found = {path: main.read(path) for path in main.files()}
    assert found == {"a.txt": b"ours\ntheirs\n", "b.bin": b"\0\2"}


def test_making_labelling_rolling_back_and_deleting(embedded, page):
    page.goto("")
    press(page, "New document")
    page.get_by_label("Name", exact=True).fill("a")
    page.locator("textarea").fill("one\n")
    press(page, "Create")
    assert code(page) == ["one"]
    embedded.label("a", "live")
    embedded.append("a", "two\n")
    press(page, "Branches")
    press(page, "Move here")
    assert embedded.checkout("a", "live").read() == "one\n"
    press(page, "Move live")
    press(page, "History")
    assert embedded.checkout("a", "live").read() == "one\ntwo\n"
    press(page, "Roll back")
    expect(page.get_by_text("Roll main back?")).to_be_visible()
    press(page, "Roll back")
    expect(page.locator(".graph li")).to_have_count(3)
    assert embedded.checkout("a").read() == "one\n"
    press(page, "Branches")
    press(page, "Delete this document")
    expect(page.get_by_text("with all its branches?")).to_be_visible()
    assert embedded.docs() == ["a"]
    press(page, "Delete")
    expect(page.get_by_text("This store is empty")).to_be_visible()


def test_upkeep_asks_first(embedded, page):
    embedded.put("a", "one")
    embedded.put("a", "two")
    embedded.set_retention(keep_last=1)
    page.goto("store")
    press(page, "Collect garbage")
    expect(page.get_by_text("It drops, for good")).to_be_visible()
    assert embedded.stats().snapshots == 2
    press(page, "Collect garbage")
    expect(page.get_by_text("This has gone")).to_be_visible()
    assert embedded.stats().snapshots == 1
