"""Periodic tasks about runs."""

from datetime import timedelta

from django.db.models.functions import Now

from agentserver.background import periodic
from runs import recovery
from runs.models import IdempotencyKey, Wait, WorkerProcess
from runs.queue import survey, waits


@periodic.task(every=2)
def recover_runs() -> None:
    """Settle lapsed leases as workers do, so that a cancelled run ends with no worker left."""
    recovery.recover_lapsed()


@periodic.task(every=2)
def line_up_delayed_runs() -> None:
    """Do so as workers do, so that the metrics ask for a worker when there is none."""
    while survey.line_up():
        pass


@periodic.task(every=2)
def settle_waits() -> None:
    waits.settle(Wait.objects.all())
    waits.deepen()


@periodic.task(every=30)
def forget_what_has_expired() -> None:
    periodic.delete_in_batches(IdempotencyKey.objects.filter(expires_at__lt=Now()))
    WorkerProcess.objects.filter(seen_at__lt=Now() - timedelta(minutes=10)).delete()
