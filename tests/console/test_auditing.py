import csv
import io
import json
from uuid import uuid4

import psycopg
import pytest

from tests.console.support import at_rest, paused, say, stop_of, stuck_in_a_tool, words


def test_one_page_tells_how_a_run_was_replaced(deployment, client, auditor):
    thread_id, run_id = stuck_in_a_tool(client)
    checkpoint_id = client.threads.get_state(thread_id)["checkpoint_id"]
    newer = deployment.client(headers={"x-user": "erin"}).runs.create(
        thread_id, "support", input=say("Never mind"), multitask_strategy="interrupt"
    )
    at_rest(client, thread_id)
    page = auditor.read(stop_of(deployment, run_id))
    assert "Cause Superseded Stopped by erin" in page
    assert f"At checkpoint {checkpoint_id} Replaced by {newer['run_id'][-8:]}" in page
    assert 'left unanswered Tool call look_up_order { "order_id": 0 }' in page
    assert checkpoint_id in auditor.read(
        f"threads/thread/{thread_id}/checkpoints/?from={checkpoint_id}"
    )

    client.threads.delete(thread_id)
    page = auditor.read(stop_of(deployment, run_id))
    assert "Stopped by erin" in page and "Not known. The thread is gone." in page


@pytest.fixture
def stops(deployment):
    """Writes records for one new user, a minute apart in pairs, and gives the user's name."""

    def write(count, user=None):
        user = user or uuid4().hex
        deployment.sql(
            """INSERT INTO runs_transition
                   (at, run_id, thread_id, assistant_id, user_id, status, cause, actor, worker,
                    attempt)
               SELECT date_trunc('day', now()) - interval '9 days' + n / 3 * interval '1 minute',
                   gen_random_uuid(), gen_random_uuid(), md5((n %% 2)::text)::uuid, %(user)s,
                   'interrupted', (ARRAY['user', 'disconnect'])[n %% 2 + 1], %(user)s, '', 0
               FROM generate_series(0, %(count)s - 1) n""",
            {"user": user, "count": count},
        )
        return user

    return write


def exported(staff, **filters):
    lines = staff.get("interruptions/export.jsonl", **filters).text.splitlines()
    return [json.loads(line) for line in lines]


def test_filters_narrow_the_records(auditor, stops):
    user = stops(12)
    records = exported(auditor, user_id=user)
    newest, oldest = records[0], records[-1]
    assert len(records) == 12
    assert len(exported(auditor, user_id=user, cause="disconnect")) == 6
    assert len(exported(auditor, user_id=user, assistant_id=newest["assistant_id"])) == 6
    assert len(exported(auditor, user_id=user, since=newest["at"][:16])) == 3
    assert exported(auditor, user_id=user, until=oldest["at"][:16]) == []
    assert "Enter a valid date" in auditor.read("interruptions/", 400, since="lately")
    auditor.get("interruptions/export.csv", 400, cause="gremlins")


def test_a_long_export_has_each_record_once(auditor, stops):
    text = auditor.get("interruptions/export.csv", user_id=stops(2500)).text
    assert text.startswith('\ufeff"at"')
    run_ids = [row["run_id"] for row in csv.DictReader(io.StringIO(text))]
    assert len(run_ids) == len(set(run_ids)) == 2500
    assert "audrey export Interrupted runs" in auditor.read("console/staffaction/")


def test_a_review_is_kept_and_text_stays_text(deployment, operator, stops):
    user, note = stops(2, f"=cmd|{uuid4()}"), '+1, "fine"\n<script>alert(1)</script>'
    run_id = exported(operator, user_id=user)[0]["run_id"]
    path = stop_of(deployment, run_id)
    page = operator.post(f"{path}review/", note=note)
    assert "<script>alert" not in page.text and "<script>alert(1)</script>" in words(page)
    assert "at most 4000" in words(operator.post(f"{path}review/", note="x" * 4001))

    [record] = exported(operator, user_id=user, reviewed="yes")
    assert (record["run_id"], record["reviewed_by"]) == (run_id, "olivia")
    assert (record["user_id"], record["review_note"]) == (user, note)
    assert len(exported(operator, user_id=user, reviewed="no")) == 1
    text = operator.get("interruptions/export.csv", user_id=user, reviewed="yes").text
    [row] = csv.DictReader(io.StringIO(text))
    assert (row["user_id"], row["review_note"]) == (f"'{user}", f"'{note}")


@pytest.mark.parametrize("table", ["runs_transition", "console_staffaction"])
def test_audit_rows_cannot_be_edited(deployment, auditor, stops, table):
    exported(auditor, user_id=stops(1))
    with pytest.raises(psycopg.Error, match="cannot be changed"):
        deployment.sql(f"UPDATE {table} SET at = now()")


def test_deleting_is_an_interruption_only_if_it_stops_a_run(deployment, auditor):
    client = deployment.client(headers={"x-user": (user := uuid4().hex)})
    thread_id = paused(client, "asks", say("hi"))
    client.runs.delete(thread_id, client.runs.list(thread_id)[0]["run_id"])
    assert exported(auditor, user_id=user) == []
    deleted, lost = (client.runs.create(thread_id, "asks", after_seconds=3600) for _ in range(2))
    client.runs.delete(thread_id, deleted["run_id"])
    client.threads.delete(thread_id)
    records = [(each["run_id"], each["status"]) for each in exported(auditor, user_id=user)]
    assert records == [(lost["run_id"], "deleted"), (deleted["run_id"], "interrupted")]


def test_a_review_from_the_first_release_covers_its_runs_earlier_stops(deployment, auditor, stops):
    [record] = exported(auditor, user_id=(user := stops(1)))
    deployment.sql(
        """INSERT INTO console_staffaction (staff, action, subject, run_id, note)
           VALUES ('omar', 'review', '', %s, '"Seen."')""",
        [record["run_id"]],
    )
    assert exported(auditor, user_id=user)[0]["review_note"] == "Seen."
