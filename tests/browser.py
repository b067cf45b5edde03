"""Debian's Chromium or Firefox, for tests that look at real pages."""

from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import sync_playwright

from tests.support import program

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]


def _launch(playwright, name):
    if name == "chromium":
        return playwright.chromium.launch(executable_path=program(name), args=QUIET)
    # This channel drives an unpatched Firefox, over WebDriver BiDi.
    return playwright.firefox.launch(channel="moz-firefox", executable_path=program(name))


@contextmanager
def browser_page(width=1280, height=900, browser="chromium"):
    """Yield a page that reaches only files and loopback, and a list that collects what went wrong on it.

    The list gets each console error, uncaught exception, dialog and refused request.
    """
    problems = []

    def refuse(route):
        problems.append(f"request: {route.request.url}")
        route.abort()

    def dismiss(dialog):
        problems.append(f"dialog: {dialog.message}")
        dialog.dismiss()

    with sync_playwright() as playwright:
        browser = _launch(playwright, browser)
        page = browser.new_page(viewport={"width": width, "height": height})
        page.route(lambda url: url.startswith("http") and urlsplit(url).hostname != "127.0.0.1", refuse)
        page.on("console", lambda message: message.type == "error" and problems.append(f"console: {message.text}"))
        page.on("pageerror", lambda error: problems.append(f"exception: {error}"))
        page.on("dialog", dismiss)
        try:
            yield page, problems
        finally:
            browser.close()
