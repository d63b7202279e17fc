"""One deployment and one headless Chromium for every browser test."""

from contextlib import ExitStack
from functools import cache

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.support import PASSWORD, Staff
from tests.harness import programs

PATIENCE_MS = 60_000
FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


@pytest.fixture(scope="session")
def deployment(admin_deployment):
    return admin_deployment


@pytest.fixture
def url(deployment):
    return deployment.url


# Playwright keeps an event loop running on this thread, which Django's ORM and asyncio.run refuse.
# So the browser lasts for one module, and tests here reach the database by `deployment.sql`.
@pytest.fixture(scope="module")
def browser():
    chromium = programs.require("chromium", "chromium-browser")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture(scope="session")
def staff(deployment):
    return cache(lambda name: Staff(deployment, name))


@pytest.fixture(scope="session")
def cookies():
    return {}


@pytest.fixture
def sign_in(browser, deployment, cookies):
    """Gives a page on the dashboard. Script errors and requests to other hosts fail the test."""
    faults = []

    def note_if_foreign(request):
        if not request.url.startswith((deployment.url, "data:", "blob:")):
            faults.append(request.url)

    def signed_in(name):
        context = browser.new_context(
            base_url=deployment.url,
            viewport={"width": 1280, "height": 800},
            storage_state=cookies.get(name),
        )
        stack.callback(context.close)
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("request", note_if_foreign)
        page.goto("/admin/")
        if name not in cookies:
            page.get_by_label("Username").fill(name)
            page.get_by_label("Password").fill(PASSWORD)
            page.get_by_role("button", name="Log in").click()
            page.wait_for_url("/admin/")
            cookies[name] = context.storage_state()
        return page

    with ExitStack() as stack:
        yield signed_in
    assert not faults


@pytest.fixture
def page(sign_in):
    """Signed in as a superuser."""
    return sign_in("admin")
