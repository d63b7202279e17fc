"""A slip in the admin does no harm, and is explained where it was made."""

import re
from uuid import uuid4

from playwright.sync_api import expect

from tests.console.support import PASSWORD, Staff, add_staff, at_rest, paused, say


def notices(page):
    return page.locator(".messagelist")


def test_a_batch_is_edited_and_answered_on_a_phone(deployment, sign_in):
    client = deployment.client(headers={"x-user": "cust-57"})
    assistant_id = client.assistants.create("refunds", context={"tone": "warm"})["assistant_id"]
    thread_id = client.threads.create(metadata={"ticket": "ZD-5057"})["thread_id"]
    client.runs.wait(thread_id, assistant_id, input=say("Refund it all"))
    client.assistants.delete(assistant_id)
    page = sign_in("olivia")
    page.set_viewport_size({"width": 375, "height": 667})
    expect(page.get_by_role("heading", name="Dashboard")).to_be_in_viewport()
    page.get_by_role("button", name="Menu").click()
    page.get_by_role("link", name="Approval inbox").click()
    page.get_by_label("Search").fill("cust-57")
    page.get_by_role("button", name="Filter").click()
    page.wait_for_url(re.compile("cust-57"))
    row = page.get_by_role("row", name=thread_id[-8:])
    for text in ("cust-57", "ZD-5057", "and 2 more"):
        expect(row).to_contain_text(text)
    button = row.get_by_role("link", name="Review")
    assert (box := button.bounding_box())["x"] + box["width"] <= 375
    button.click()
    expect(page.get_by_label("Customer")).to_contain_text("cust-57")
    expect(page.get_by_label("Customer")).to_contain_text("ZD-5057")
    expect(page.get_by_text("Its assistant has been deleted.")).to_be_visible()

    first, second, *_ = calls = page.locator(".question").all()
    for call in calls[:2]:
        call.get_by_label("Edit").check()
        call.get_by_label("Arguments").fill('{"amount": "5,50"}')
    for call in calls[1:]:
        call.get_by_label("Approve").check()
    page.get_by_role("button", name="Send and resume").click()
    expect(first).to_contain_text(
        "The tool would refuse this edit. amount: Input should be a valid"
    )
    expect(second).to_contain_text("Approve runs the call as it was")
    assert len(client.runs.list(thread_id)) == 1
    first.get_by_label("Arguments").fill('{"amount": 5.5}')
    second.get_by_label("Drop my changes").check()
    page.get_by_role("button", name="Send and resume").click()
    expect(notices(page)).to_contain_text("Your answer was sent")
    said = [each["content"] for each in at_rest(client, thread_id)["values"]["messages"]]
    assert said[2].endswith("Paid 5.5 in a warm tone.") and said[3] == "Paid 1.5 in a warm tone."


def test_a_retry_warns_before_it_discards_a_request(sign_in, client, thread_id):
    old = client.runs.create(thread_id, "support", input=say("Order 3?"), after_seconds=3600)
    client.runs.cancel(thread_id, old["run_id"])
    client.runs.wait(thread_id, "support", input=say("Refund order 7"))
    page, path = sign_in("olivia"), f"/admin/runs/run/{old['run_id']}/"
    page.goto(path)
    page.get_by_role("button", name="Retry").click()
    expect(page.get_by_text("The retry discards it")).to_be_visible()
    expect(page.get_by_role("main")).to_contain_text("refund_order")
    assert client.threads.get(thread_id)["interrupts"]
    page.get_by_role("button", name="Retry anyway").click()
    expect(notices(page)).to_have_text("This is the new run.")
    new = page.url
    page.goto(path)
    expect(page.get_by_role("button", name="Retry")).to_have_count(0)
    page.get_by_role("link", name="Open the retry").click()
    expect(page).to_have_url(new)
    said = [each["type"] for each in at_rest(client, thread_id)["values"]["messages"]]
    assert said[:4] == ["human", "ai", "tool", "human"]


def test_slips_end_on_the_page_where_they_began(deployment, sign_in, client):
    cron_id = client.crons.create("asks", schedule="@yearly", enabled=False)["cron_id"]
    add_staff(deployment, name := uuid4().hex, "Operator")
    page, path = sign_in(name), f"/admin/crons/cron/{cron_id}/"
    page.goto(path)
    page.context.clear_cookies(name="sessionid")
    page.get_by_role("button", name="Resume").click()
    page.get_by_label("Username").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Log in").click()
    expect(notices(page)).to_contain_text("you had been signed out")
    expect(page).to_have_url(path)
    page.evaluate("document.cookie = 'csrftoken=' + 'a'.repeat(32) + ';path=/'")  # Another tab's.
    page.get_by_role("button", name="Resume").click()
    expect(notices(page)).to_contain_text("the page was out of date")
    page.get_by_role("button", name="Resume").click()
    expect(notices(page)).to_have_text("The cron is active.")
    page.get_by_role("button", name="Pause").dispatch_event("click", {"detail": 2})
    client.crons.delete(cron_id)
    page.get_by_role("button", name="Fire now").click()
    expect(notices(page)).to_contain_text(f"Nothing was done. There is no cron {cron_id}.")
    expect(page).to_have_url("/admin/crons/cron/")
    done = deployment.sql("SELECT action FROM console_staffaction WHERE staff = %s", [name])
    assert done == [("resume",)]

    listed, answered, dismissed = (paused(client, "asks", say("hi")) for _ in range(3))
    page.goto("/admin/threads/thread/?status=interrupted")
    client.threads.delete(listed)
    page.get_by_role("link", name=listed[-8:]).click()
    expect(notices(page)).to_contain_text("It may have been deleted.")
    expect(page).to_have_url("/admin/threads/thread/?status=interrupted")
    page.goto(f"/admin/inbox/{answered}/")
    client.threads.delete(answered)
    page.get_by_label("Answer as JSON").fill("true")
    page.get_by_role("button", name="Send and resume").click()
    expect(notices(page)).to_contain_text("Nothing was done. There is no thread")
    expect(page).to_have_url("/admin/inbox/")
    page.goto(f"/admin/inbox/{dismissed}/")
    page.get_by_text("Dismiss without answering").click()
    page.get_by_role("button", name="Dismiss the request").click()
    expect(notices(page)).to_have_text("The request is dismissed.")
    assert client.threads.get(dismissed)["interrupts"] == {}


def test_accounts_are_changed_safely_and_on_the_record(deployment, page):
    def set_active(name, active):
        page.goto("/admin/auth/user/")
        page.locator("#result_list").get_by_role("link", name=name, exact=True).click()
        page.get_by_label("Active").set_checked(active)
        page.get_by_role("button", name="Save", exact=True).click()
        expect(notices(page)).to_be_visible()

    set_active("admin", False)
    expect(notices(page)).to_contain_text("Nothing was done. This is the last active superuser.")
    page.get_by_role("link", name="Delete").click()
    page.get_by_role("button", name="Yes, I’m sure").click()
    expect(notices(page)).to_contain_text("last active superuser")

    page.goto("/admin/auth/user/add/")
    page.get_by_label("Username").fill("nina")
    for field in ("password1", "password2"):
        page.locator(f"[name={field}]").fill(PASSWORD)
    expect(page.get_by_label("Active")).to_be_checked()
    page.get_by_label("Auditor").check()
    page.get_by_role("button", name="Save", exact=True).click()
    expect(notices(page)).to_contain_text("added")
    nina = Staff(deployment, "nina")
    assert "Queue depth" in nina.read("")
    set_active("nina", False)
    row = page.get_by_role("row", name="nina")
    expect(row.locator(".field-is_active img")).to_have_attribute("alt", "False")
    expect(row).to_contain_text("Auditor")
    set_active("nina", True)
    assert nina.get("").url.path == "/admin/login/"

    page.goto("/admin/auth/group/add/")
    page.get_by_label("Name").fill("Night shift")
    page.get_by_role("button", name="Save", exact=True).click()
    expect(notices(page)).to_contain_text("added")
    page.goto("/admin/core/apikey/")
    expect(page.get_by_text("Keys from this page have no effect.")).to_be_visible()
    expect(page.get_by_role("link", name="Add API key")).to_have_count(0)
    page.goto("/admin/console/staffaction/?staff=admin")
    expect(page.locator("tbody tr")).to_contain_text(
        [
            "add groupGroup Night shift",
            "Changed Active. Active, staff. Groups: Auditor.",
            "Changed Active. Inactive, staff. Groups: Auditor.",
            "add accountAccount nina",
        ]
    )
    expect(page.get_by_role("row", name="Account admin")).to_have_count(0)
