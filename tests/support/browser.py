"""Loads a page in a real Chromium."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

MARKUP = "<img src=x onerror=alert(1)></td><script>alert(2)</script> {{7*7}} $\\bad$"
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


@contextmanager
def opened(place):
    """The page of a file or a URL, and every request and complaint of the browser."""
    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not chromium:
        (pytest.fail if os.environ.get("SAR_GUARD_REQUIRE_SERVERS") else pytest.skip)("Chromium is not installed")
    events = []
    with sync_playwright() as playwright:
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # Chromium's sandbox does not start as root.
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET, chromium_sandbox=not is_root)
        page = browser.new_page()
        page.on("request", lambda request: events.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: events.append(str(what)))
        page.goto(place if isinstance(place, str) else place.as_uri())
        yield page, events
        browser.close()
