"""Looking at a store, in Chromium."""

import re
import subprocess
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.console.conftest import code, press, visiting
from tests.server.helpers import HROPEDB, client


@pytest.mark.parametrize("width", [1200, 360])
def test_every_kind_of_link_leads_to_a_page_that_fits(browser, demo, width):
    waiting, seen = [f"{demo}/console/"], set()
    with visiting(browser, demo, viewport={"width": width, "height": 700}) as page:
        while waiting:
            address = urlsplit(waiting.pop(0))
            top = re.search(r"doc=(\w*)|$", address.query)[1]
            kind = address.path, top if address.path.endswith(("open", "diff")) else ""
            if (
                kind not in seen
                and address.path.startswith("/console/")
                and "download" not in kind[0]
            ):
                seen.add(kind)
                assert page.goto(address.geturl()).ok, address
                page.wait_for_selector("[data-refresh]", state="detached")
                assert page.evaluate("document.documentElement.scrollWidth") <= width, address
                waiting += page.eval_on_selector_all("a[href]", "all => all.map(a => a.href)")
    assert len({path for path, _ in seen}) >= 22


def test_browsing_filters_and_back_works(embedded, page):
    page.goto("")
    expect(page.get_by_text("This store is empty")).to_be_visible()
    for number in range(60):
        embedded.put(f"runs/{number:02}", f"text {number}\n")
    embedded.put("notes", "Refund the fare\n")
    embedded.set_attrs("runs/07", {"status": "open", "turns": 3})
    names = page.locator("tbody td:first-child")
    page.goto("?order=name")
    press(page, "runs/")
    expect(names).to_have_count(50)
    press(page, "Next")
    expect(names).to_have_text([f"runs/{number}" for number in range(50, 60)])
    page.go_back()
    page.get_by_label("Attributes").fill("status=open, turns=3")
    press(page, "Apply")
    expect(names).to_have_text(["runs/07"])
    page.keyboard.press("/")
    page.keyboard.type("refund\n")
    press(page, "notes")
    assert code(page) == ["Refund the fare"]


def test_history_diff_and_blame(embedded, page):
    main = embedded.create("a", "one two\nthree\n", message="First")
    main.fork("draft").append("four\n", message="Third")
    main.replace("two", "2", message="Second")
    page.goto("history?doc=a")
    expect(page.locator(".what > div:first-child")).to_have_text(
        ["Second main", "Third draft", "First"]
    )
    press(page, "Compare")
    assert code(page) == ["one two", "one 2", "three", "four"]
    expect(page.locator("del, ins")).to_have_text(["two", "2"])
    page.get_by_label("Show").select_option("word")
    press(page, "Compare")
    expect(page.locator(".code td").first).to_have_text("one two2")
    press(page, "Blame")
    expect(page.locator(".origin a")).to_have_text(["Second", "First"])


def test_long_content_and_history_come_a_page_at_a_time(embedded, page):
    main = embedded.create("long", "".join(f"line {number}\n" for number in range(1200)))
    page.goto("content?doc=long")
    press(page, "Last")
    page.wait_for_url("**start=700*")
    assert code(page) == [f"line {number}" for number in range(700, 1200)]
    with page.expect_download() as download:
        press(page, "Download")
    assert download.value.path().read_text() == main.read()
    side, seen = main.fork("side"), []
    for number in range(70):
        (side if number % 3 else main).append("x", message=str(number))
    page.goto("history?doc=long")
    seen += page.locator(".what a:not([class])").all_text_contents()
    press(page, "Older")
    page.wait_for_url("**after=*")
    seen += page.locator(".what a:not([class])").all_text_contents()
    assert seen == [*map(str, range(69, -1, -1)), "No message"]


def test_a_tree_shows_its_files_and_what_a_commit_changed(browser, demo):
    with visiting(browser, demo) as page:
        page.goto("open?doc=workspaces/fare-checker")
        press(page, "src/")
        press(page, "fees.py")
        assert '"flex": 0' in code(page)[0]
        press(page, "History")
        press(page, "Add a test")
        expect(page.locator("section h2")).to_have_text(["added tests/test_fees.py"])


def test_a_conversation_is_switched_forked_and_followed(embedded, page):
    chat = embedded.chat("c")
    call = {"function": {"name": "look_up", "arguments": '{"code": "K7"}'}}
    chat.append([{"role": "user", "content": "Hi"}, {"role": "assistant", "tool_calls": [call]}])
    chat.fork("retry", messages=1).append([{"role": "assistant", "content": "Hello"}])
    page.goto("open?doc=c")
    expect(page.get_by_text('"code": "K7"')).to_be_hidden()
    page.get_by_text("Tool call look_up").click()
    chat.append([{"type": "ai", "data": {"content": "Found it"}}])
    expect(page.locator(".said")).to_have_text(["Hi", "Found it"], timeout=60_000)
    expect(page.get_by_text('"code": "K7"')).to_be_visible()
    page.get_by_label("Next branch").click()
    expect(page.locator(".said")).to_have_text(["Hi", "Hello"])
    press(page, "Fork here")
    page.get_by_label("Name").fill("again")
    press(page, "Create")
    expect(page.locator(".turn")).to_have_count(1)
    assert embedded.chat("c", "again").messages() == [{"role": "user", "content": "Hi"}]


def test_traffic_agrees_with_the_recordings_and_points_at_the_break(browser, demo):
    with client(demo) as api, visiting(browser, demo) as page:
        listed = api.get("/v1/traffic", params={"limit": 1000}).json()["items"]
        prompt, cached = (
            sum(each["usage"][name] for each in listed)
            for name in ("prompt_tokens", "cached_tokens")
        )
        page.goto("traffic?period=week")
        page.wait_for_selector("[data-refresh]", state="detached")
        page.reload()  # which must count nothing twice
        assert page.locator(".figures dt + dd").all_text_contents()[:3] == [
            f"{len(listed):,}",
            f"{cached / prompt:.1%}",
            f"{prompt - cached:,}",
        ]
        held_out = sum(each["is_held_out"] for each in listed)
        expect(page.locator("tr", has_text="Held out").first).to_contain_text(str(held_out))
        press(page, "Causes of misses")
        expect(page.locator("section h2").first).to_contain_text("Text that varies", timeout=60_000)
        press(page, "A later request")
        expect(page.locator(".sides .cached").last).to_have_text(re.compile(r"^It is [\d:]*$"))
        expect(page.locator(".part .computed").first).to_contain_text("You are the assistant")


def test_the_theme_can_be_switched_and_is_remembered(page):
    def background():
        return page.evaluate("getComputedStyle(document.documentElement).backgroundColor")

    page.goto("")
    light = background()
    page.get_by_label("Switch between light and dark").click()
    page.goto("/docs")
    assert background() != light
    expect(page.get_by_text("/v1/blame/{doc}")).to_be_visible()


@pytest.mark.parametrize("words", [["console"], ["demo", "--console"]])
def test_the_commands_serve_it(embedded, folder, words):
    embedded.put("prompts/support", "Be brief.")
    command = [*HROPEDB, "--store", folder, *words, "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = next(
                found[0] for line in process.stdout if (found := re.search(r"http\S+", line))
            )
            with client(url) as api:
                assert "prompts/support" in api.get("").text
        finally:
            process.terminate()
    assert process.returncode == 0
