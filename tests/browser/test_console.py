"""Set SCREENSHOTS to a directory to keep a picture of each page."""

import os
import re
from pathlib import Path

from playwright.sync_api import expect

from tests.console.support import at_rest, paused, say, stuck_in_a_tool


def shoot(page, name):
    if directory := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(directory) / f"{name}.png")


def go_to(page, label):
    page.get_by_role("navigation", name="Main").get_by_role("link", name=label, exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(label)


def test_finding_an_interrupted_run_and_its_cause(sign_in, client):
    thread_id, run_id = stuck_in_a_tool(client)
    client.runs.wait(thread_id, "support", input=say("Never mind"), multitask_strategy="interrupt")
    page = sign_in("olivia")
    go_to(page, "Interrupted runs")
    page.get_by_label("Cause").select_option("Superseded")
    page.get_by_role("button", name="Filter").click()
    page.wait_for_url(re.compile("cause=strategy"))
    shoot(page, "interruptions")
    page.get_by_role("row").filter(has_text=run_id[-8:]).get_by_role("link").first.click()
    expect(page.get_by_text("A newer run replaced it.")).to_be_visible()
    expect(page.get_by_label("Unanswered tool calls")).to_contain_text("look_up_order")
    page.get_by_label("Note").fill("The look-up hung, and the customer moved on.")
    page.get_by_role("button", name="Mark as reviewed").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("reviewed")
    shoot(page, "interruption")


def test_approving_from_the_inbox_finishes_the_run(sign_in, client):
    thread_id = paused(client, "agent", say("Where is order 42?"))
    client.runs.wait(thread_id, "agent", input=say("It arrived broken. Please refund order 42."))
    page = sign_in("olivia")
    page.goto(f"/admin/threads/thread/{thread_id}/")
    expect(page.locator("svg .waiting")).to_contain_text("HumanInTheLoopMiddleware")
    shoot(page, "thread")
    go_to(page, "Approval inbox")
    shoot(page, "inbox")
    page.get_by_role("row").filter(has_text=thread_id[-8:]).get_by_text("Review").click()
    page.get_by_label("Edit").check()
    expect(page.get_by_label("Arguments to run it with")).to_be_visible()
    shoot(page, "answer")
    page.get_by_label("Approve").check()
    expect(page.get_by_label("Arguments to run it with")).to_be_hidden()
    page.get_by_role("button", name="Send and resume").click()
    expect(page.get_by_label("Conversation")).to_contain_text("Done. Order 42 is refunded.")
    expect(page.get_by_role("heading", level=1)).to_contain_text("idle")
    assert at_rest(client, thread_id)["status"] == "idle"
    page.get_by_role("navigation", name="Thread").get_by_text("Checkpoints").click()
    expect(page.get_by_role("heading", name="· tools").first).to_be_visible()
    shoot(page, "checkpoints")


def test_an_auditor_sees_and_cannot_act(sign_in, client):
    waiting = paused(client, "support", say("Refund order 9"))
    thread_id, run_id = stuck_in_a_tool(client)
    page = sign_in("audrey")
    shoot(page, "dashboard")
    sidebar, main = page.get_by_role("navigation", name="Main"), page.get_by_role("main")
    expect(sidebar).to_contain_text("Threads")
    expect(sidebar).not_to_contain_text("API keys")
    for path, text in ((f"inbox/{waiting}/", "refund_order"), (f"runs/run/{run_id}/", "running")):
        page.goto(f"/admin/{path}")
        expect(main).to_contain_text(text)
        expect(main.get_by_role("button")).to_have_count(0)
    shoot(page, "run")
    token = page.locator("[name=csrfmiddlewaretoken]").input_value()
    refusal = page.request.post(f"/admin/runs/{run_id}/cancel/", headers={"X-CSRFToken": token})
    assert refusal.status == 403 and "console.cancel_run" in refusal.text()
    assert client.runs.get(thread_id, run_id)["status"] == "running"
    client.runs.cancel(thread_id, run_id)


def test_pausing_a_graph_and_learning_why_a_run_waits(sign_in, client, thread_id):
    page = sign_in("olivia")
    go_to(page, "Queue")
    support = page.get_by_role("row").filter(has=page.get_by_role("cell", name="support"))
    support.get_by_role("button", name="Pause").click()
    expect(page.get_by_text("Graph support is paused.")).to_be_visible()
    run_id = client.runs.create(thread_id, "support", input=say("Hello"))["run_id"]
    page.reload()
    shoot(page, "queue")
    support.get_by_role("link").click()
    page.get_by_role("link", name=run_id[-8:]).click()
    expect(page.get_by_text("Staff have paused the graph support.")).to_be_visible()
    page.get_by_role("link", name="See the queue").click()
    support.get_by_role("button", name="Resume").click()
    assert client.runs.join(thread_id, run_id)["messages"]
