"""Tokens, other sites, and stored text that looks like a page."""

import json
import re
from urllib.parse import urlencode

from playwright.sync_api import expect

from hropedb.cli.examples import fill
from hropedb_server.console import list_pages
from tests.backends.http import serving
from tests.console.conftest import code, press, visiting
from tests.server.helpers import client, eventually, make_token, revoke_token

MARKUP = "<img src=x id=planted>\"'><script id=planted>1<\\/script>{{7*7}}&amp;"
FIELDS = {
    **dict.fromkeys(("doc", "prefix"), "prompts/support"),
    **dict.fromkeys(("at", "branch", "base", "snapshot", "to", "ours", "theirs"), "main"),
    **{"source": "strict", "name": "new", "text": "x", "start": 0, "path": "a", "spare": False},
    **{"chore": "gc", "expect": "0" * 64},
}


def requests_for(method):
    """Each page that needs a token, with those of `FIELDS` that it takes."""
    for page in list_pages():
        if method in page.methods and page._right:
            taken = page._fields.json_schema()["properties"]
            yield page.path, {name: FIELDS[name] for name in taken if name in FIELDS}


def test_signing_in_and_out(browser, embedded, folder):
    embedded.put("a", "one\n")
    secret = make_token(folder, "read")
    with serving(folder) as url, visiting(browser, url) as page:
        assert page.goto("content?doc=a").status == 401
        page.get_by_label("Access token").fill("hrope_wrong")
        press(page, "Sign in")
        expect(page.get_by_role("alert")).to_contain_text("unknown or revoked")
        page.get_by_label("Access token").fill(secret)
        press(page, "Sign in")
        assert code(page) == ["one"]
        assert page.evaluate("document.cookie") == ""
        assert page.request.get(f"{url}/v1/docs/a").status == 401
        page.get_by_text("Sign out").click()
        expect(page.get_by_label("Access token")).to_be_visible()
        assert page.goto("content?doc=a").status == 401


def test_a_token_sees_and_does_only_what_it_may(embedded, folder):
    fill(embedded)
    reader, tenant = make_token(folder, "read"), make_token(folder, "admin", "chats")
    before = list(embedded.changes())
    with serving(folder) as url:
        for secret in (None, reader, tenant):
            with client(url, secret) as api:
                for path, fields in requests_for("POST"):
                    answer = api.post(path, data=fields, headers={"origin": url})
                    assert answer.status_code == (403 if secret else 401), path
                for path, fields in requests_for("GET"):
                    answer = api.get(path, params=fields)
                    if secret == reader and not path.endswith("label"):
                        writes = "edit|fork|merge|label|roll-back|delete|new|upkeep"
                        assert not re.search(f'="/console/({writes})\\b', answer.text), path
                    elif secret != reader and fields.keys() & {"doc"}:
                        assert answer.status_code == (403 if secret else 401), path
                    assert secret == reader or "travel agency" not in answer.text
        with client(url, tenant) as api:
            assert "prompts/" not in api.get("/console/?order=name").text
            assert "customer-" not in api.get("/console/traffic").text
            revoke_token(folder, tenant)
            eventually(lambda: api.get("/console/").status_code == 401)
    assert list(embedded.changes()) == before


def test_another_site_cannot_make_the_browser_write(browser, embedded, url, tmp_path):
    form = f"<form method=post action={url}/console/new><input name=doc value=a><button name=text>"
    with serving(tmp_path / "other") as other, browser.new_context() as context:
        page = context.new_page()
        page.route(other + "/", lambda route: route.fulfill(body=form, content_type="text/html"))
        page.goto(other + "/")
        page.click("button")
        expect(page.get_by_role("alert")).to_contain_text("only from its own pages")
    with client(url) as api:
        assert api.post("/console/new", data={"doc": "a", "text": ""}).status_code == 403
        assert api.get("/console/", headers={"host": "rebound.example"}).status_code == 403
        assert "frame-ancestors 'none'" in api.get("/console/").headers["content-security-policy"]
        away = {"secret": "x", "then": "https://elsewhere.example/"}
        answer = api.post("/console/sign-in", data=away, headers={"origin": url})
        assert answer.headers["location"] == "/console/"
    assert embedded.docs() == []


def test_stored_text_stays_text(embedded, page):
    doc, note = f"a?b#c%2F/{MARKUP}", {"author": MARKUP, "message": MARKUP}
    main = embedded.create(doc, json.dumps({"role": MARKUP, "content": MARKUP}) + "\n", **note)
    embedded.chat(doc).append([{"role": "tool", "content": MARKUP}], **note)
    main.fork(branch := "<b id=planted>")
    embedded.set_attrs(doc, {MARKUP: MARKUP})
    embedded.tree("t").commit({MARKUP: MARKUP}, **note)
    embedded.tree("t").commit({MARKUP: "x" + MARKUP})
    views = "chat", "content", "history", "diff", "blame", "refs", "edit", "merge", "fork"
    for address in (
        *(f"{view}?{urlencode({'doc': doc, 'at': branch})}" for view in views),
        *("", "files?doc=t", "diff?doc=t", f"file?{urlencode({'doc': 't', 'path': MARKUP})}"),
        f"search?{urlencode({'text': MARKUP[:9]})}",
        f"content?{urlencode({'doc': MARKUP})}",
    ):
        page.goto(address)
        page.wait_for_selector("[data-refresh]", state="detached")
        assert "<img src=x id=planted>" in page.locator("main").text_content(), address
        assert page.locator("#planted").count() == 0, address
    page.goto("")
    press(page, doc)
    expect(page.locator(".said").first).to_have_text(MARKUP)


def test_every_kind_of_content_has_its_pages(embedded, url):
    contents = {"empty": "", "bytes": b"\xff\n\xfe", "binary": b"\0" * 9, "ids": [1, 2, 3]}
    contents |= {"one-line": "é" * 400_000, "half-a-chat": '{"role": "user"}\nnot JSON\n'}
    with client(url) as api:
        for doc, content in contents.items():
            embedded.create(doc, content).append(content[:2])
            for view in ("content", "history", "diff", "refs", *["blame"] * (doc != "ids")):
                assert api.get(f"/console/{view}", params={"doc": doc}).status_code == 200
            assert api.get("/console/open", params={"doc": doc}, follow_redirects=True).is_success
        for wrong in ("content?doc=ids&start=-1", "content?doc=ids&colour=red", "?where=open"):
            assert api.get(f"/console/{wrong}").status_code == 400
        assert "no such page" in api.get("/console/nothing").text
