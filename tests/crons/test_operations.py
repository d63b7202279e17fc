"""Who may schedule what, and whom the runs act for."""

from uuid import uuid4

import pytest
from langgraph_sdk import Auth

from agentserver import graphs
from agentserver.api.errors import BadRequest, NotFound
from agentserver.api.serializers import represented, validated
from agentserver.auth.callers import Caller, User
from crons import operations
from crons.serializers import CronCreate, CronPatch, CronSerializer, SelectableCron
from runs.models import Transition
from threads import operations as threads

rules = Auth()


@rules.on
async def owner_only(ctx, value):
    value.setdefault("metadata", {})["owner"] = ctx.user.identity
    return {"owner": ctx.user.identity}


@rules.on.threads.read
async def anyone_reads(ctx, value):
    return True


@pytest.fixture(autouse=True)
def _graphs():
    graphs.load()


def someone():
    return Caller(User({"identity": uuid4().hex, "token": "private"}), rules)


def create(caller, thread_id=None, **options):
    body = {"assistant_id": "echo", "schedule": "@yearly", "enabled": False, **options}
    return operations.create(caller, thread_id, validated(CronCreate, body))


def test_cron_is_private_and_runs_as_its_creator():
    alice, bob = someone(), someone()
    cron = create(alice, metadata={"owner": bob.identity})
    assert "private" not in str(represented(CronSerializer, cron))
    assert list(operations.matching(alice, {})) == [cron]
    assert list(operations.matching(bob, {})) == []
    for action in (operations.readable, operations.delete, operations.fire_now):
        with pytest.raises(NotFound):
            action(bob, cron.pk)
    with pytest.raises(NotFound):
        operations.set_enabled(bob, cron.pk, True)

    run = operations.fire_now(Caller(staff="ops"), cron.pk)
    assert (run.user.token, run.metadata["owner"]) == ("private", alice.identity)
    assert Transition.objects.get(run_id=run.pk).actor == "ops"
    fired = operations.readable(alice, cron.pk)
    assert (fired.last_run_id, fired.next_run_date) == (run.pk, cron.next_run_date)


def test_reading_a_thread_is_not_enough_to_schedule_runs_on_it():
    alice, thread_id = someone(), uuid4()
    threads.insert(thread_id, {"owner": alice.identity})
    with pytest.raises(NotFound):
        create(someone(), thread_id)
    cron = create(alice, thread_id)
    assert list(operations.matching(alice, {"thread_id": thread_id})) == [cron]


def test_update_that_no_run_would_accept_changes_nothing():
    alice = someone()
    cron = create(alice, context={"a": 1})
    with pytest.raises(BadRequest):
        operations.update(
            alice, cron.pk, validated(CronPatch, {"config": {"configurable": {"b": 2}}})
        )
    assert operations.readable(alice, cron.pk).payload == cron.payload


def test_now_can_be_selected():
    cron = create(someone())
    assert represented(SelectableCron, cron, ["now"])["now"].tzinfo
