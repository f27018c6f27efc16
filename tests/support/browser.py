"""Chromium, and ways to read the daemons' pages in it.

PYTEST_DONT_REWRITE, since a module may import this one before it is loaded as a plugin.
"""

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.tools import require

DESK = {"width": 1280, "height": 900}


@pytest.fixture(scope="module")
def browser():
    chromium = require("chromium", "run scripts/get-chromium")
    expect.set_options(timeout=30_000)  # a busy daemon's page reloads itself until it is ready
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def desk(browser):
    """A tab on a desktop screen. The test fails if a script or the security policy complains."""
    complaints = []
    tab = browser.new_page(viewport=DESK)
    tab.on("pageerror", complaints.append)
    tab.on("console", lambda line: "Security Policy" in line.text and complaints.append(line.text))
    yield tab
    tab.close()
    assert complaints == [], complaints


def problem(page, text):
    return page.get_by_role("list", name="Problems").get_by_role("listitem").filter(has_text=text)


def follow(place, name):
    place.get_by_role("link", name=name, exact=True).first.click()


def rows(page, heading):
    section = page.locator("section", has=page.get_by_role("heading", name=heading))
    expect(section).to_be_visible()
    texts = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim()))"
    return section.locator("tbody tr").evaluate_all(texts)


def figure(page, label):
    return page.locator(".figures div", has=page.get_by_text(label, exact=True)).locator("dd")
