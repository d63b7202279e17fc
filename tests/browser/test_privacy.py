"""Staff answer a user who asks for their data, and then to be forgotten."""

import json
from uuid import uuid4

from playwright.sync_api import expect

from tests.console.support import add_staff, paused, say


def test_a_user_is_exported_and_erased(deployment, sign_in, staff):
    identity = f"<b>o'neil+{uuid4().hex[:8]}</b>&x=1"
    client, other = (deployment.client(headers={"x-user": name}) for name in (identity, "carol"))
    own = paused(client, "support", say("Refund order 7"))
    shared = paused(other, "support", say("Where is order 7?"))
    client.runs.wait(shared, "support", input=say("Where is order 8?"))
    for path in ("privacy/export/", "privacy/erase/"):
        staff("olivia").get(path, 403)
        staff("olivia").post(path, 403)

    def grant(permission):
        deployment.sql(
            """INSERT INTO auth_user_user_permissions (user_id, permission_id) SELECT u.id, p.id
               FROM auth_user u, auth_permission p WHERE username = %s AND codename = %s""",
            [officer, permission],
        )

    def look_up(link, name):
        page.get_by_role("link", name=link).click()
        page.get_by_label("Identity").fill(name)
        page.get_by_role("button", name="Look up").click()

    add_staff(deployment, officer := uuid4().hex, "Auditor")
    grant("export_user")
    page = sign_in(officer)
    expect(page.get_by_role("link", name="Erase a user")).to_have_count(0)
    look_up("Export a user", identity.upper())
    expect(page.get_by_text("holds nothing for this identity")).to_be_visible()
    look_up("Export a user", identity)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    exported = [json.loads(line) for line in download.value.path().read_bytes().splitlines()]
    assert exported[0]["identity"] == identity and exported[-1]["counts"]["run"] == 2

    grant("erase_user")
    page.reload()
    look_up("Erase a user", identity)
    expect(page.get_by_label("To be removed")).to_contain_text("Threads1")
    expect(page.get_by_text("This is for good.").locator("..")).to_contain_text(identity)
    expect(page.get_by_role("link", name=shared[-8:])).to_be_visible()
    second_tab = page.context.new_page()
    second_tab.goto(page.url)
    form = page.evaluate("Object.fromEntries(new FormData(document.querySelector('form.card')))")
    confirmation_url = page.url
    page.get_by_role("button", name="Erase for good").click()
    expect(page.get_by_text("The user is erased.")).to_be_visible()
    assert [each["thread_id"] for each in other.threads.search(ids=[own, shared])] == [shared]

    second_tab.get_by_role("button", name="Erase for good").click()
    expect(second_tab.locator(".messagelist")).to_contain_text("Nothing was done.")
    # The same form, sent again, must not take what the user has made since.
    since = paused(client, "support", say("I am back"))
    assert "Not done again" in page.request.post(confirmation_url, form=form).text()
    assert client.threads.get(since)

    page.get_by_role("link", name="Staff actions").click()
    for action in ("export user", "begin erasure", "erase user"):
        row = page.get_by_role("row", name=officer).filter(has_text=action)
        expect(row).to_contain_text("User erased-")
