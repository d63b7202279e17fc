"""Two users do all that a user can. One is exported and erased, and the stores are searched."""

import hashlib
import json
import re
import subprocess
from collections import Counter
from types import SimpleNamespace
from urllib.parse import quote
from uuid import NAMESPACE_URL, uuid4, uuid5

import psycopg
import pytest

from tests.console.support import at_rest, say, stop_of
from tests.harness import eventually, scratch_dir
from tests.privacy import dumps
from tests.privacy.support import client_of, of_type, owned_thread, records
from tests.webhooks.receiver import Receiver

# The first is a prefix of the second, and has what is special in LIKE, globs, JSON, SQL and HTML.
LEAVER = "-%_*[a]'\"\\é <b>.quill"
STAYER = f"{LEAVER}son"
WORD_OF = {LEAVER: "marmalade", STAYER: "pumpernickel"}
OF_THE_LEAVER = "marmalade|quill(?!son)"

# A new table must be added here. If it can hold a user's data, `do_everything` must fill it, and
# the export and the erasure in agentserver/console/privacy must cover it.
REMOVED = {
    *("threads_thread", "threads_valuepage", "runs_run", "runs_idempotencykey", "crons_cron"),
    *("checkpoints_checkpoint", "checkpoints_write", "checkpoints_shareditem", "checkpoints_item"),
    *("checkpoints_pendingdeletion", "run_steps_step", "run_steps_modelcall", "run_steps_failure"),
    *("assistants_assistant", "assistants_assistantversion", "feedback_feedback", "runs_pause"),
    *("webhooks_delivery", "webhooks_attempt", "invocations_invocation", "store_item"),
    *("store_vector", "console_search_threadpassage", "console_search_itempassage"),
    "console_receipt",
}
RENAMED = {"runs_transition", "run_steps_usagetotal", "console_staffaction"}
KEPT_WITH_A_WARNING = {"encryption_datakey"}  # See tests/encryption/test_privacy.py.
ONLY_IDS_AND_COUNTS = {
    *("runs_lease", "runs_wait", "runs_claimcounter", "runs_workerprocess", "run_steps_inflight"),
    *("console_runtally", "console_search_progress", "importing_imported"),
}
OF_STAFF_OR_THE_SERVER = {
    *("auth_user", "auth_group", "auth_permission", "auth_user_groups", "auth_group_permissions"),
    *("auth_user_user_permissions", "django_admin_log", "django_session", "django_migrations"),
    *("django_content_type", "core_apikey", "core_secret", "playground_chat", "tools_tool"),
    *("tools_revision", "tools_review", "tools_attachment"),
}


def do_everything(deployment, admin, receiver, identity):
    word, client = WORD_OF[identity], client_of(deployment, identity)
    http = deployment.http(headers={"x-user": quote(identity, safe="")})
    label, hook = (
        identity.replace(".", "_"),
        f"{receiver.url}/{quote(identity[-9:])}?token=secret-of-the-hook",
    )
    owner = {"owner": identity, "note": word}
    config = {"configurable": {"tone": word, "openai_api_key": "secret-of-the-config"}}
    guessable = [str(uuid5(NAMESPACE_URL, f"{kind} {identity}")) for kind in ("chat", "assistant")]

    def with_feedback(thread_id, graph, text):
        options = {"feedback_keys": ["helpful"], "webhook": hook, "metadata": {"note": word}}
        receiver.statuses.append(410)
        events = list(client.runs.stream(thread_id, graph, input=say(text), **options))
        [urls] = [event.data for event in events if event.event == "feedback"]
        http.post(urls["helpful"], json={"comment": word}).raise_for_status()
        eventually(lambda: not receiver.statuses)

    receiver.say(f"Not taken: {word}")
    assistant_id = guessable[1]
    client.assistants.create("chat", config, metadata=owner, assistant_id=assistant_id)
    client.assistants.update(assistant_id, description=word)
    long_chat = owned_thread(client, identity, thread_id=guessable[0])
    client.runs.wait(
        long_chat, assistant_id, input={"messages": [f"{word} {n}" * 9 for n in range(900)]}
    )
    with_feedback(long_chat, "chat", word)

    unowned = client.threads.create()["thread_id"]
    client.runs.wait(unowned, "chat", input=say(word), headers={"Idempotency-Key": word})
    client.runs.wait(unowned, "fails", input=say(word), raise_error=False)
    client.threads.copy(unowned)
    client.threads.create(metadata={"user_id": identity, "note": word})
    deleted = owned_thread(client, identity)
    client.runs.wait(deleted, "chat", input=say(word))
    client.threads.delete(deleted)
    client.runs.wait(None, "chat", input=say(word))
    with_feedback(None, "fails", word)
    deployment.sql(  # As the sweep would, which leaves a stateless run's failure and feedback.
        "UPDATE threads_thread SET expires_at = now() WHERE discarded AND status = 'error'"
    )
    deployment.sql(
        "INSERT INTO checkpoints_item (thread_id, namespace, number, data) VALUES (%s, '', 1, %s)",
        [unowned, b"\0" + word.encode()],
    )

    asking = owned_thread(client, identity)
    client.runs.wait(asking, "asks", input=say(word))
    page = admin.get(f"inbox/{asking}/").text
    seen, field = (
        re.search(each, page)[1] for each in ('"seen" value="(.+?)"', '<textarea[^>]* name="(.+?)"')
    )
    admin.post(f"inbox/{asking}/", seen=seen, **{field: json.dumps(word)})
    assert at_rest(client, asking)["status"] == "idle"
    client.runs.wait(asking, "asks", input=say(word))

    queued = owned_thread(client, identity)
    run_id = client.runs.create(queued, "chat", input=say(word), after_seconds=3600)["run_id"]
    client.runs.cancel(queued, run_id)
    admin.post(f"{stop_of(deployment, run_id)}review/", note=f"They said {word}")
    client.runs.create(queued, "chat", input=say(word), after_seconds=3600, webhook=hook)
    client.crons.create("chat", schedule="@yearly", input=say(word), config=config, webhook=hook)
    client.crons.create_for_thread(queued, "chat", schedule="@yearly", input=say(word))

    invoked = http.post("/invocations?agent_session_id=main", json={"message": word})
    assert invoked.status_code == 200, invoked.text
    message = {"role": "user", "messageId": uuid4().hex, "parts": [{"kind": "text", "text": word}]}
    call = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": message}}
    assert "result" in http.post("/a2a/chat", json=call).json()

    value = {"text": word, "key": "C minor", "access_token": "secret-of-the-item"}
    client.store.put_item(["memories", "shop", f"of-{label}", "old"], word, value)
    admin.get("usage/export.csv", user_id=identity)
    admin.get("interruptions/export.csv", user_id=identity)
    admin.post("queue/pause/", kind="group", name=identity)
    sessions = "SELECT thread_id::text FROM invocations_invocation WHERE user_id = %s"
    keys = "SELECT key::text FROM run_steps_usagetotal WHERE user_id = %s"
    guessable += [
        each for query in (sessions, keys) for (each,) in deployment.sql(query, [identity])
    ]
    return [*guessable, hashlib.sha256(identity.encode()).hexdigest()]


@pytest.fixture(scope="module")
def used(deployment, admin):
    with Receiver() as receiver:
        guessable = do_everything(deployment, admin, receiver, LEAVER)
        do_everything(deployment, admin, receiver, STAYER)
        for unsettled in (
            "SELECT 1 FROM webhooks_delivery WHERE status = 'pending'",
            "SELECT 1 FROM threads_thread WHERE discarded AND status = 'error'",
            """SELECT 1 FROM threads_thread WHERE NOT discarded AND updated_at NOT IN (
                   SELECT version FROM console_search_threadpassage WHERE digest = 0)""",
            "SELECT id FROM store_item EXCEPT SELECT subject_id FROM console_search_itempassage",
        ):
            eventually(lambda query=unsettled: not deployment.sql(query))
        yield SimpleNamespace(guessable=guessable, receiver=receiver)


def test_every_table_is_classified(deployment):
    known = REMOVED | RENAMED | KEPT_WITH_A_WARNING | ONLY_IDS_AND_COUNTS | OF_STAFF_OR_THE_SERVER
    assert dumps.tables(deployment) == known


def test_the_export_has_all_of_one_user_and_no_secret(deployment, used):
    text = deployment.manage("export-user", "--", LEAVER).stdout
    first, *exported, last = records(text)
    assert (first["type"], first["format"], first["identity"]) == ("export", 1, LEAVER)
    assert last == {"type": "end", "counts": Counter(each["type"] for each in exported)}
    assert not re.search("pumpernickel|quillson|secret-of-the|admin", text)
    assert {each["type"] for each in exported if "marmalade" in json.dumps(each)} == {
        *("thread", "checkpoint", "run", "step", "failure", "feedback", "webhook", "invocation"),
        *("webhook_attempt", "cron", "assistant", "assistant_version", "store_item"),
        "staff_action",
    }
    [long_chat] = [
        each for each in of_type(exported, "thread") if each["thread_id"] in used.guessable[:1]
    ]
    state = client_of(deployment, LEAVER).threads.get_state(long_chat["thread_id"])
    assert long_chat["values"] == state["values"]
    ids = sorted({each["thread_id"] for each in of_type(exported, "checkpoint")})
    stored = "SELECT count(*) FROM checkpoints_checkpoint WHERE thread_id = ANY(%s)"
    assert deployment.sql(stored, [ids]) == [(last["counts"]["checkpoint"],)]
    for kind, table in (
        ("run", "runs_run"),
        ("usage", "run_steps_usagetotal"),
        ("audit", "runs_transition"),
    ):
        rows = deployment.sql(f"SELECT 1 FROM {table} WHERE user_id = %s", [LEAVER])
        assert last["counts"][kind] == len(rows)
    assert last["counts"]["model_call"] >= 5
    [item] = [each for each in of_type(exported, "store_item") if each["key"] == "marmalade"]
    assert item["value"] == {"text": "marmalade", "key": "C minor", "access_token": "(hidden)"}


def test_an_erasure_that_is_killed_and_repeated_leaves_no_trace(deployment, used):
    totals = "SELECT sum(calls), sum(input_tokens) FROM run_steps_usagetotal"
    before, spent = dumps.dump(deployment), deployment.sql(totals)
    sent = used.receiver.calls.qsize()
    assert {"redis", "checkpoints_shareditem"} <= dumps.having(before, "marmalade").keys()
    assert all(dumps.having(before, each) for each in used.guessable)

    with psycopg.connect(deployment.database_uri) as blocker:
        blocker.execute("LOCK runs_pause IN SHARE MODE")  # This stops it in its last transaction.
        command = [deployment.python, "-m", "agentserver", "erase-user", "--noinput", "--", LEAVER]
        with subprocess.Popen(command, env=deployment.environ(), cwd=scratch_dir()) as erasing:
            try:
                waiting = (
                    "SELECT 1 FROM pg_locks WHERE NOT granted AND relation = 'runs_pause'::regclass"
                )
                eventually(lambda: deployment.sql(waiting) or erasing.poll() is not None)
            finally:
                erasing.kill()
    assert erasing.returncode == -9
    assert deployment.sql("SELECT 1 FROM runs_transition WHERE user_id = %s", [LEAVER])

    shown = deployment.manage("erase-user", "--", LEAVER, input="yes\n").stdout
    [pseudonym] = re.findall(r"Erased\. The pseudonym is (erased-\w+)\.", shown)
    after = dumps.dump(deployment)

    assert dumps.having(after, "|".join([OF_THE_LEAVER, *used.guessable])) == {}
    theirs, still_theirs = (dumps.having(each, "pumpernickel|quillson") for each in (before, after))
    theirs["redis"] = {
        row for row in theirs["redis"] if ":app:" not in row
    }  # The cache is emptied.
    assert still_theirs == theirs
    assert {table for table in REMOVED if len(after[table]) >= len(before[table])} == set()
    assert dumps.having(after, pseudonym).keys() == RENAMED
    assert all(len(after[table]) >= len(before[table]) for table in RENAMED)
    assert deployment.sql(totals) == spent
    assert used.receiver.calls.qsize() == sent
    recorded = "SELECT action, staff FROM console_staffaction WHERE subject = %s ORDER BY id"
    assert deployment.sql(recorded, [f"User {pseudonym}"])[-2:] == [
        ("begin erasure", "(command line)"),
        ("erase user", "(command line)"),
    ]
