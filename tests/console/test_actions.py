import re
from concurrent.futures import ThreadPoolExecutor
from uuid import UUID, uuid4

import pytest

from tests.console.support import (
    a_minute_passes,
    at_rest,
    paused,
    say,
    stop_of,
    stuck_in_a_tool,
    words,
)
from tests.harness import eventually

ID = UUID(int=0)


@pytest.mark.parametrize(
    "path",
    [
        *(f"runs/{ID}/{verb}/" for verb in ("cancel", "rollback", "retry")),
        *(f"crons/{ID}/{verb}/" for verb in ("pause", "fire")),
        *(f"inbox/{ID}/", f"threads/{ID}/continue/", f"assistants/{ID}/switch/"),
        *(f"webhooks/{ID}/redeliver/", "interruptions/0/review/"),
    ],
)
def test_each_action_needs_its_permission_and_its_subject(auditor, operator, path):
    assert "needs the permission console." in words(auditor.post(path, 403))
    operator.post(path, 404)


def test_cancelling(deployment, client, operator):
    thread_id, run_id = stuck_in_a_tool(client)
    assert "needs a click on its button" in operator.read(f"runs/{run_id}/cancel/")
    operator.post(f"runs/{run_id}/cancel/")
    assert "Cause Staff Stopped by olivia" in operator.read(stop_of(deployment, run_id))
    assert client.runs.get(thread_id, run_id)["status"] == "interrupted"
    a_minute_passes(deployment)
    assert "Nothing was done. The run has ended" in words(operator.post(f"runs/{run_id}/cancel/"))
    assert operator.read("console/staffaction/", run_id=run_id).count("olivia cancel") == 1


def test_rolling_back_warns_first(deployment, client, operator):
    thread_id, run_id = stuck_in_a_tool(client)
    assert "This is for good." in operator.read(f"runs/{run_id}/rollback/confirm/")
    operator.post(f"runs/{run_id}/rollback/")
    assert "The rollback erased" in operator.read(stop_of(deployment, run_id))
    assert client.runs.list(thread_id) == client.threads.get_history(thread_id) == []
    assert "rollback Staff olivia" in operator.read(f"runs/run/{run_id}/")


def test_a_retry_goes_on_from_the_failure_once(deployment, client, operator, thread_id):
    run_id = client.runs.create(thread_id, "flaky", input=say("hi"))["run_id"]
    assert at_rest(client, thread_id)["status"] == "error"
    assert "The supplier is down." in operator.read(f"runs/run/{run_id}/")
    operator.post(f"runs/{run_id}/retry/")
    values = at_rest(client, thread_id)["values"]
    assert (len(values["messages"]), values["seen"]) == (1, "carol")
    a_minute_passes(deployment)
    assert "olivia has retried this run" in words(operator.post(f"runs/{run_id}/retry/"))
    assert len(client.runs.list(thread_id)) == 2


def test_a_retry_sends_the_input_of_a_run_that_never_began(client, operator, thread_id):
    run = client.runs.create(thread_id, "support", input=say("Order 3?"), after_seconds=3600)
    client.runs.cancel(thread_id, run["run_id"])
    operator.post(f"runs/{run['run_id']}/retry/")
    assert "teapot" in at_rest(client, thread_id)["values"]["messages"][-1]["content"]


def test_a_retry_closes_the_calls_that_waited_at_a_breakpoint(client, operator, thread_id):
    run = client.runs.create(thread_id, "support", input=say("Hello"), after_seconds=3600)
    client.runs.cancel(thread_id, run["run_id"])
    client.runs.wait(thread_id, "support", input=say("Order 3?"), interrupt_before=["tools"])
    warning = operator.post(f"runs/{run['run_id']}/retry/")
    assert "discards its remaining steps" in words(warning)
    seen = re.search(r'name="seen" value="([^"]+)"', warning.text)[1]
    operator.post(f"runs/{run['run_id']}/retry/", seen=seen)
    messages = at_rest(client, thread_id)["values"]["messages"]
    assert [each["status"] for each in messages if each["type"] == "tool"] == ["error"]


def test_comparing_and_switching_versions(client, operator):
    first = {"tone": "dry", "api_key": "first-secret"}
    assistant_id = client.assistants.create("support", context=first)["assistant_id"]
    client.assistants.update(assistant_id, context={"tone": "warm", "api_key": "second-secret"})
    page = operator.read(f"assistants/{assistant_id}/compare/", new=1)
    assert "context.tone warm dry" in page and "context.api_key A hidden value has changed" in page
    assert "config." not in page and "-secret" not in page
    operator.get(f"assistants/{assistant_id}/compare/", 400, new="one")
    operator.get(f"assistants/{assistant_id}/compare/", 404, new=10**30)
    operator.post(f"assistants/{assistant_id}/switch/", version=1)
    assert client.assistants.get(assistant_id)["context"] == first
    assert f"switch version Assistant {assistant_id}" in operator.read("console/staffaction/")


def test_pausing_and_firing_a_cron_that_fails(client, operator):
    assistant_id = client.assistants.create("flaky")["assistant_id"]
    cron_id = client.crons.create(assistant_id, schedule="@yearly", input=say("hi"))["cron_id"]
    for form, enabled in (({}, False), ({"resume": ""}, True)):
        operator.post(f"crons/{cron_id}/pause/", **form)
        assert client.crons.search(assistant_id=assistant_id)[0]["enabled"] is enabled
    assert cron_id not in operator.get("crons/cron/", state="failing").text
    operator.post(f"crons/{cron_id}/fire/")
    eventually(lambda: cron_id in operator.get("crons/cron/", state="failing").text)
    assert "Failing crons 1" in operator.read("")
    assert f"olivia fire Cron {cron_id}" in operator.read("console/staffaction/")


def test_redelivering_a_webhook(deployment, operator):
    delivery_id = uuid4()
    deployment.sql(
        """INSERT INTO webhooks_delivery (delivery_id, run_id, thread_id, url, receiver, payload,
               thread_deleted, status, attempt_count, next_attempt_at)
           VALUES (%(id)s, %(id)s, %(id)s, %(url)s, 'here', '{}', false, 'failed', 0, NULL)""",
        {"id": delivery_id, "url": "ftp://u:url-secret@127.0.0.1/url-secret?t=url-secret"},
    )
    assert "Failed webhooks 0" not in operator.read("")
    assert "url-secret" not in operator.post(f"webhooks/{delivery_id}/redeliver/").text
    attempts = "SELECT 1 FROM webhooks_attempt WHERE delivery_id = %s"
    eventually(lambda: deployment.sql(attempts, [delivery_id]))
    assert "olivia redeliver" in operator.read("console/staffaction/", run_id=delivery_id)


def opened(staff, path):
    """The hidden field that says when a page's forms were shown."""
    return re.search(r'name="opened" value="(.+?)"', staff.get(path).text)[1]


def test_a_form_takes_effect_once_whoever_sends_it(deployment, client, staff, thread_id):
    cron = client.crons.create_for_thread(thread_id, "asks", schedule="@yearly", input=say("hi"))
    page, fire = f"crons/cron/{cron['cron_id']}/", f"crons/{cron['cron_id']}/fire/"
    people = [staff("olivia"), staff("omar")] * 2
    stale = opened(people[0], page)
    with ThreadPoolExecutor(len(people)) as pool:
        told = list(pool.map(lambda each: words(each.post(fire, opened=stale)), people))
    assert sum("did this already" in text for text in told) == 3
    assert "did this already" in words(staff("admin").post(fire, opened=stale))
    assert len(client.runs.list(thread_id)) == 1

    move = "UPDATE console_receipt SET at = now() + %s::interval WHERE subject = %s"
    deployment.sql(move, ["1 hour", f"/admin/{page}"])  # However slow this test, it was just now.
    assert "did this already" in words(people[0].post(fire, opened="2999-01-01"))
    deployment.sql(move, ["-1 minute", f"/admin/{page}"])
    assert "is queued" in words(people[0].post(fire, opened=opened(people[0], page)))
    assert len(client.runs.list(thread_id)) == 2
    client.threads.delete(thread_id)


def test_a_quick_change_of_mind_is_no_double_click(client, operator):
    cron_id = client.crons.create("asks", schedule="@yearly", input=say("hi"))["cron_id"]
    for form in ({}, {"resume": ""}, {}):
        assert "already" not in words(operator.post(f"crons/{cron_id}/pause/", **form))
    client.crons.delete(cron_id)


def test_the_last_superuser_keeps_a_password(deployment, staff):
    account = "SELECT id, password FROM auth_user WHERE is_superuser"
    [(pk, password)] = deployment.sql(account)
    form = {"usable_password": "false", "unset-password": "1"}
    refused = staff("admin").post(f"auth/user/{pk}/password/", 409, **form)
    assert "last active superuser with a password" in words(refused)
    assert deployment.sql(account) == [(pk, password)]
    assert "Queue depth" in staff("admin").read("")


def test_a_cancel_does_not_soften_a_rollback(deployment, client, staff, operator, thread_id):
    run_id = client.runs.create(thread_id, "support", after_seconds=3600)["run_id"]
    # No worker holds it, so it stays as a run that is slow to stop would.
    deployment.sql("UPDATE runs_run SET status = 'running' WHERE run_id = %s", [run_id])
    staff("omar").post(f"runs/{run_id}/rollback/")
    page = words(operator.post(f"runs/{run_id}/cancel/"))
    client.threads.delete(thread_id)
    assert "Nothing was done. The run is already being rolled back by omar." in page
    assert "stays" not in page and "Cancel run" not in page
    actions = "SELECT action FROM console_staffaction WHERE run_id = %s"
    assert deployment.sql(actions, [run_id]) == [("roll back",)]


def test_a_warning_does_not_cover_a_request_that_came_after_it(client, operator):
    thread_id = paused(client, "support", say("Hello"))
    run_id = client.runs.create(thread_id, "support", input=say("3?"), after_seconds=99)["run_id"]
    client.runs.cancel(thread_id, run_id)
    client.runs.wait(thread_id, "support", input=say("Hello again"))
    warning = operator.post(f"runs/{run_id}/retry/")
    assert "has had newer runs" in words(warning) and "discards" not in words(warning)
    client.runs.wait(thread_id, "support", input=say("Refund order 7"))
    seen = re.search(r'name="seen" value="(.+?)"', warning.text)[1]
    assert "The retry discards it" in words(operator.post(f"runs/{run_id}/retry/", seen=seen))
    assert len(client.runs.list(thread_id)) == 4
