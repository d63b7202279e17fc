"""What the admin says happened is what happened."""

import csv
import io
from uuid import uuid4

from playwright.sync_api import expect

from tests.console.support import at_rest, say, stop_of, stuck_in_a_tool
from tests.harness import eventually
from tests.webhooks.receiver import Receiver


def fact(page, label):
    return page.locator(f"dt:text-is('{label}') + dd")


def make_due(deployment, cron):
    due = "UPDATE crons_cron SET next_run_date = now() WHERE cron_id = %s"
    deployment.sql(due, [cron["cron_id"]])


def test_an_auditor_follows_stops_reviews_and_exports(deployment, sign_in):
    client = deployment.client(headers={"x-user": (user := uuid4().hex)})
    thread_id, run_id = stuck_in_a_tool(client)
    cron = client.crons.create_for_thread(
        thread_id, "support", schedule="@yearly", input=say("Hi"), multitask_strategy="interrupt"
    )
    make_due(deployment, cron)
    page = sign_in("olivia")
    page.goto(f"/admin/{stop_of(deployment, run_id)}")
    expect(fact(page, "Stopped by")).to_have_text(f"Cron {cron['cron_id'][-8:]}")
    deployment.sql(
        """INSERT INTO runs_transition
               (at, run_id, thread_id, assistant_id, user_id, status, cause, actor, worker, attempt)
           SELECT at, run_id, thread_id, assistant_id, user_id, 'pending', 'shutdown', '', '', 1
           FROM runs_transition WHERE run_id = %s AND status = 'pending'""",
        [run_id],
    )
    page.get_by_label("Note").fill("Vu, déjà réglé")
    page.get_by_role("button", name="Mark as reviewed").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("reviewed")
    at_rest(client, thread_id)
    client.runs.delete(thread_id, client.runs.list(thread_id, status="success")[0]["run_id"])

    page.goto(f"/admin/interruptions/?user_id={user}&since=2020-01-01T10:30")
    expect(page.locator("tbody tr")).to_have_count(2)
    expect(page.locator("tbody tr", has_text="olivia")).to_have_count(1)
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    text = download.value.path().read_text("utf-8")
    assert text.startswith("\ufeff")
    rows = [(r["status"], r["actor"], r["review_note"]) for r in csv.DictReader(io.StringIO(text))]
    assert rows == [
        ("interrupted", f"cron:{cron['cron_id']}", "Vu, déjà réglé"),
        ("requeued", "", ""),
    ]
    page.goto("/admin/console/staffaction/")
    expect(page.get_by_role("row", name=user)).to_contain_text("From (UTC): 2020-01-01T10:30.")
    client.threads.delete(thread_id)


def test_a_crons_page_says_whether_it_waits_is_paused_or_has_ended(deployment, sign_in, client):
    cron = client.crons.create("support", schedule="@yearly", input=say("Refund order 5"))
    make_due(deployment, cron)
    eventually(
        lambda: client.threads.search(metadata={"cron_id": cron["cron_id"]}, status="interrupted")
    )
    page, path = sign_in("olivia"), f"/admin/crons/cron/{cron['cron_id']}/"
    page.goto(path)
    page.get_by_role("link", name="waiting for a person").click()
    page.get_by_label("Approve").check()
    page.get_by_role("button", name="Send and resume").click()
    expect(page.get_by_text("The cron deletes its thread")).to_be_visible()
    eventually(lambda: not client.threads.search(metadata={"cron_id": cron["cron_id"]}))

    page.goto(path)
    page.get_by_role("button", name="Pause").click()
    expect(fact(page, "State")).to_have_text("paused")
    expect(fact(page, "Next firing")).to_have_text("–")
    end = "UPDATE crons_cron SET enabled = true, end_time = now() WHERE cron_id = %s"
    deployment.sql(end, [cron["cron_id"]])
    page.reload()
    expect(fact(page, "State")).to_have_text("ended")
    expect(fact(page, "Next firing")).to_have_text("–")
    expect(page.get_by_role("button", name="Pause")).to_have_count(0)


def test_a_developer_sees_what_changed_and_what_runs(page, client, staff):
    prompt = "Be kind to every customer. " * 90
    first = {"prompt": f"{prompt}Refund up to 50 euros.", "api_key": "first-secret"}
    assistant_id = client.assistants.create("support", name="Returns desk", context=first)[
        "assistant_id"
    ]
    second = {"prompt": f"{prompt}Refund up to 500 euros.", "api_key": "second-secret"}
    name = client.assistants.update(assistant_id, context=second)["name"]
    page.goto(f"/admin/assistants/{assistant_id}/compare/?old=1")
    expect(page.locator("del")).to_have_text("50")
    expect(page.locator("ins")).to_have_text("500")
    expect(page.locator("ins")).to_be_in_viewport()
    expect(page.get_by_text("A hidden value has changed.")).to_be_visible()
    assert "-secret" not in page.content()

    tool = {"name": uuid4().hex, "kind": "custom", "schema": '{"type": "object"}'}
    path = str(staff("omar").post("tools/tool/new/", **tool, description="First").url)
    page.goto(path)
    production = page.get_by_label("Production")
    staff("olivia").post(f"{path}review/", stage="production", verdict="approved", seen=1)
    production.get_by_role("button", name="Approve").click()
    expect(page.locator(".messagelist")).to_contain_text("already")
    production.get_by_label("Assistant").fill("Nobody")
    production.get_by_role("button", name="Attach").click()
    expect(page.locator(".messagelist")).to_contain_text("No assistant is named “Nobody”")
    production.get_by_label("Assistant").fill(name)
    production.get_by_role("button", name="Attach").click()
    expect(production.get_by_role("link", name=name)).to_be_visible()
    staff("omar").post(f"{path}edit/", **tool, description="Second", seen=1)
    page.reload()
    production.get_by_role("button", name="Reject").click()
    expect(page.locator(".messagelist")).to_contain_text("Runs still get revision 1.")
    page.goto("/admin/tools/tool/")
    row = page.get_by_role("row", name=tool["name"])
    expect(row.get_by_role("cell").last).to_have_text("Revision 1 in useRevision 2 rejected")


def test_the_dashboard_counts_what_is_so(deployment, sign_in, client, thread_id):
    page = sign_in("olivia")
    client.runs.create(thread_id, "asks", after_seconds=3600)
    deployment.sql(
        """INSERT INTO runs_workerprocess (name, slots, active, seen_at)
           VALUES ('a dead one', 77, 7, now() - interval '6 seconds')"""
    )
    with Receiver() as receiver:
        receiver.statuses = [500, 200]
        receiver.say("Our ledger is <b>closed</b>")
        receiver.reply_headers["retry-after"] = "3600"
        hook = f"{receiver.url}/T0K3N-in-the-path"
        run_id = client.runs.create(None, "asks", input=say("hi"), webhook=hook)["run_id"]
        tried = "SELECT 1 FROM webhooks_attempt JOIN webhooks_delivery USING (delivery_id)"
        eventually(lambda: deployment.sql(f"{tried} WHERE run_id = %s", [run_id]))
        page.reload()
        expect(page.get_by_role("link", name="Oldest wait").locator("strong")).to_have_text("0 s")
        expect(page.get_by_role("link", name="Queue depth")).to_contain_text("0runs due")
        expect(page.get_by_role("link", name="Slots in use")).to_contain_text("/ 10")
        expect(page.get_by_role("main")).not_to_contain_text("a dead one")
        expect(page.get_by_role("link", name="Failed webhooks")).to_contain_text("1 still being")
        page.get_by_role("link", name="Failed webhooks").click()
        page.get_by_role("row", name=run_id[-8:]).get_by_role("link").first.click()
        expect(fact(page, "Status")).to_have_text("retrying")
        expect(page.get_by_text("Our ledger is <b>closed</b>")).to_be_visible()
        assert "T0K3N" not in page.content()

        other = sign_in("omar")
        other.goto(page.url)
        page.get_by_role("button", name="Redeliver").dblclick(delay=300)
        expect(page.locator(".messagelist")).to_be_visible()
        other.get_by_role("button", name="Redeliver").click()
        expect(other.get_by_text("olivia did this already")).to_be_visible()
        done = (
            "SELECT attempt_count FROM webhooks_delivery WHERE run_id = %s AND status = 'delivered'"
        )
        assert eventually(lambda: deployment.sql(done, [run_id])) == [(2,)]
    page.goto(f"/admin/runs/run/{run_id}/")
    assert "T0K3N" not in page.content()
    client.threads.delete(thread_id)
