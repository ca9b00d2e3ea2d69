"""A real Chromium in a network namespace of its own, since it calls home unasked."""

import shlex
from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import sync_playwright

from support.real_servers import chromium


def _relay(route):
    """Playwright's driver, which is outside the namespace, fetches the test's own pages."""
    if urlsplit(route.request.url).hostname == "127.0.0.1":
        route.fulfill(response=route.fetch(max_redirects=0))
    else:
        route.abort()


@contextmanager
def browser_page(folder, **options):
    start = folder / "chromium"
    start.write_text(f'#!/bin/sh\nexec unshare -rn {shlex.quote(str(chromium()))} "$@"\n')
    start.chmod(0o755)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=start).new_page(**options)
        page.route(lambda url: url.startswith("http"), _relay)
        yield page
