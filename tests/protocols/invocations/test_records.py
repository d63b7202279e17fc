from datetime import timedelta
from uuid import uuid4

from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from agentserver.protocols.invocations import records, tasks
from agentserver.protocols.invocations.models import Invocation
from runs.models import Run


def test_other_runs_and_threads_cost_no_query():
    with CaptureQueriesContext(connection) as queries:
        records.settle(Run(thread_id=uuid4()), "success", None)
        records.delete_with_threads([uuid4()])
    assert len(queries) == 0


def test_invocations_are_kept_for_thirty_days_after_their_end():
    now, thread_id = timezone.now(), uuid4()
    ends = {"going": None, "recent": now - timedelta(days=29), "old": now - timedelta(days=31)}
    began = {"thread_id": thread_id, "created_at": now - timedelta(days=40)}
    for name, ended_at in ends.items():
        Invocation.objects.create(key=uuid4(), invocation_id=name, ended_at=ended_at, **began)
    tasks.forget_old_invocations()
    kept = Invocation.objects.filter(thread_id=thread_id)
    assert {each.invocation_id for each in kept} == {"going", "recent"}
