"""`checkpointer.history`: old checkpoints go while their thread stays in use."""

from datetime import timedelta
from uuid import UUID

from django.db import transaction
from django.db.models.functions import Now

from agentserver import db
from tests.checkpoints.graphs import heard, new_thread, say, thread_of
from tests.checkpoints.projects import config_with
from tests.harness import Deployment, eventually
from threads import access, clock, config, operations, retention, snapshots
from threads.checkpoints.saver import Saver
from threads.models import Thread


def test_a_thread_keeps_its_newest_checkpoints_and_goes_on():
    limits = {"max_checkpoints": 4, "sweep_interval_minutes": 0.002}
    with Deployment(config_with(checkpointer={"history": limits})) as deployment:
        deployment.start()
        client = deployment.client()
        thread_id = client.threads.create()["thread_id"]
        for turn in range(3):
            client.runs.wait(thread_id, "echo", input={"messages": [f"{turn}" * 200]})
        eventually(lambda: len(client.threads.get_history(thread_id)) == 4)
        oldest = client.threads.get_history(thread_id)[-1]
        assert oldest["parent_checkpoint"] is None
        fork = client.runs.wait(
            thread_id, "echo", input={"messages": ["fork"]}, checkpoint_id=oldest["checkpoint_id"]
        )
        assert [each["content"] for each in fork["messages"][::2]] == ["0" * 200, "1" * 200, "fork"]


def test_checkpoints_go_as_they_age_but_never_the_latest_nor_under_a_run(monkeypatch):
    def ids():
        return [each.checkpoint["id"] for each in Saver().list(chat)]

    def sweep_at(moment):
        row.update(history_due_at=Now())
        monkeypatch.setattr(db, "now", lambda: moment)
        retention.sweep(10)

    hour = timedelta(hours=1)
    monkeypatch.setattr(config, "history", lambda: config.HistoryConfig(max_age_minutes=60))
    operations.insert(thread_id := UUID(thread_of(chat := new_thread())), {})
    row = Thread.objects.filter(pk=thread_id)
    for said in ("one", "two"):
        say(chat, said)
    every = ids()
    with transaction.atomic():
        snapshots.record(
            thread := access.lock(thread_id), snapshots.Summary.at_end({}, every[0]), {}
        )
        snapshots.save(thread)
    assert row.get().history_due_at == thread.now + timedelta(minutes=5)

    sweep_at(thread.now)
    assert (ids(), row.get().history_due_at) == (every, clock.written(every[-1]) + hour)
    sweep_at(clock.written(every[2]) + hour)
    assert ids() == every[:3]
    row.update(unfinished_runs=1)
    sweep_at(thread.now + 2 * hour)
    assert ids() == every[:3]
    row.update(unfinished_runs=0)
    sweep_at(thread.now + 2 * hour)
    assert (ids(), row.get().history_due_at) == (every[:1], None)
    assert heard(chat) == ["one", "one", "two", "two"]
