"""The admin as it is deployed: behind a TLS proxy, far from UTC, and with a scheduler's upkeep."""

import re
from datetime import UTC, datetime, time, timedelta
from uuid import uuid4

import pytest
from playwright.sync_api import expect

from tests.browser.conftest import PATIENCE_MS
from tests.console.support import PASSWORD, add_staff
from tests.harness import Deployment, eventually
from tests.harness.tls_proxy import TlsProxy

ZONE = "Pacific/Chatham"
NOW = datetime.now(UTC)
MIDNIGHT = datetime.combine(NOW - timedelta(days=1), time(), UTC)
ENDINGS = {
    "past retention": (NOW - timedelta(days=31), "interrupted"),
    "within retention": (NOW - timedelta(days=29), "interrupted"),
    "before midnight": (MIDNIGHT - timedelta(microseconds=1), "error"),
    "at midnight": (MIDNIGHT, "error"),
    "after midnight": (MIDNIGHT + timedelta(hours=5, minutes=59), "error"),
}


@pytest.fixture(scope="module")
def deployed():
    with Deployment() as deployment, TlsProxy(deployment.url) as proxy:
        deployment.proxy = proxy
        deployment.env = {
            "AGENTSERVER_BEHIND_TLS_PROXY": "true",
            "AGENTSERVER_PUBLIC_URL": proxy.url,
            "AGENTSERVER_AUDIT_RETENTION_DAYS": "30",
            "TZ": ZONE,
        }
        [(database,)] = deployment.sql("SELECT current_database()")
        deployment.sql(f"ALTER DATABASE {database} SET timezone = '{ZONE}'")
        add_staff(deployment, "admin", None)
        for name, (at, status) in ENDINGS.items():
            row = {"at": at, "id": uuid4(), "status": status, "name": name}
            deployment.sql(
                """INSERT INTO runs_transition (at, run_id, thread_id, assistant_id, user_id,
                                                status, cause, actor, worker, attempt)
                   VALUES (%(at)s, %(id)s, %(id)s, %(id)s, '',
                           %(status)s, 'user', %(name)s, '', 1)""",
                row,
            )
            deployment.sql(
                """INSERT INTO console_staffaction (at, staff, action, subject, note)
                   VALUES (%(at)s, 'omar', 'cancel', %(name)s, '""')""",
                row,
            )
        deployment.start_scheduler(wait=False)
        deployment.start_api()
        yield deployment


@pytest.fixture(scope="module")
def page(browser, deployed):
    options = {"base_url": deployed.proxy.url, "ignore_https_errors": True, "timezone_id": ZONE}
    with browser.new_context(**options) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.goto("/admin/inbox/")
        page.get_by_label("Username").fill("admin")
        page.get_by_label("Password").fill(PASSWORD)
        page.get_by_role("button", name="Log in").click()
        page.wait_for_url(f"{deployed.proxy.url}/admin/inbox/")
        yield page


def test_staff_sign_in_and_act_through_a_tls_proxy(deployed, page):
    cookies = {each["name"]: each["secure"] for each in page.context.cookies()}
    assert cookies == {"sessionid": True, "csrftoken": True}
    assert "max-age=" in page.goto("/admin/queue/").headers["strict-transport-security"]
    assert deployed.http().get("/admin/login/").headers["location"].startswith("https://")
    page.get_by_role("button", name="Pause").first.click()
    expect(page.locator(".messagelist")).to_contain_text("is paused.")
    page.evaluate(f"location = '/admin/threads/thread/{uuid4()}/'")
    expect(page.locator(".messagelist")).to_contain_text("It may have been deleted.")
    expect(page).to_have_url("/admin/queue/")


def test_the_scheduler_removes_audit_rows_that_are_past_retention(deployed, page):
    old = "SELECT 1 FROM console_staffaction WHERE subject = 'past retention'"
    eventually(lambda: not deployed.sql(old))
    for path in ("interruptions/", "runs/transition/", "console/staffaction/"):
        page.goto(f"/admin/{path}")
        expect(page.get_by_role("main")).to_contain_text("within retention")
        expect(page.get_by_role("main")).not_to_contain_text("past retention")


def test_the_chart_divides_runs_at_midnight_utc(deployed, page):
    eventually(lambda: deployed.sql("SELECT 1 FROM console_runtally"))
    bars = {
        f"1 error from {MIDNIGHT - timedelta(hours=6):%a} 18:00": ["before midnight"],
        f"2 error from {MIDNIGHT:%a} 00:00": ["after midnight", "at midnight"],
    }
    for title, runs in bars.items():
        page.goto("/admin/?span=7d")
        expect(page.locator(".legend")).to_contain_text("error 3")
        page.get_by_title(title).click()
        expect(page.get_by_role("cell", name=re.compile("midnight"))).to_have_text(runs)


def test_the_first_key_needs_a_yes_and_keys_are_on_the_record(deployed, page):
    api = deployed.http(headers={"x-forwarded-proto": "https"})
    page.goto("/admin/core/apikey/add/")
    expect(page.get_by_text("every client that does not send one is locked out")).to_be_visible()
    page.get_by_label("Name").fill("shop")
    page.get_by_role("button", name="Make the key").click()
    expect(page.get_by_text("Tick this to confirm")).to_be_visible()
    assert not deployed.sql("SELECT 1 FROM core_apikey")
    page.get_by_label("Require a key from every client").check()
    page.get_by_role("button", name="Make the key").dblclick()
    key = page.locator("#api-key").inner_text()
    eventually(lambda: api.post("/threads/count", json={}).status_code == 401)
    assert api.post("/threads/count", json={}, headers={"x-api-key": key}).status_code == 200
    page.goto("/admin/core/apikey/")
    for told in ("Revoked: shop.", "revoked already"):
        page.locator("[name=_selected_action]").check()
        page.locator("[name=action]").select_option("revoke")
        page.get_by_role("button", name="Go").click()
        expect(page.locator(".messagelist")).to_contain_text(told)
    page.goto("/admin/console/staffaction/")
    expect(page.get_by_role("row", name="API key shop")).to_contain_text(["revoke", "add"])
