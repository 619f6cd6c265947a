import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

import hropedb
from hropedb.cli.examples import fill
from tests import needs
from tests.backends.http import serving

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture(scope="module")
def browser():
    """For a module at a time, since Playwright keeps an event loop running in this thread."""
    program = shutil.which("chromium") or needs.missing("install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@contextmanager
def visiting(browser, url, **options):
    """A page that fails its test on any error of a script, or breach of the security policy."""
    faults = []
    with browser.new_context(base_url=f"{url}/console/", **options) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda asked: asked.url.startswith(url) or faults.append(asked.url))
        yield page
    assert faults == []


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """A server of the demo's store, for tests that only read."""
    with hropedb.connect(folder := tmp_path_factory.mktemp("demo")) as db:
        fill(db)
    with serving(folder) as url:
        yield url


@pytest.fixture
def url(embedded, folder):
    with serving(folder) as served:
        yield served


@pytest.fixture
def page(browser, url):
    with visiting(browser, url) as opened:
        yield opened


def press(page, name):
    page.locator("main").locator("a, button").get_by_text(name, exact=True).first.click()


def code(page):
    page.wait_for_selector(".code")
    return page.locator(".code td:last-child").all_text_contents()
