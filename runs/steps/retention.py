"""Removing steps, and the records made from them, when their time is over."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db.models import Exists, OuterRef
from django.db.models.functions import Now

from agentserver.background import periodic
from runs.steps.models import Failure, InFlight, ModelCall, Step
from threads.models import Thread

_RUNS_AT_ONCE = 500
# Their rows only keep a repeated write from counting twice.
_ORPHANS_KEPT = timedelta(days=1)


def sweep() -> None:
    if settings.STEP_RETENTION_DAYS:
        oldest = Now() - timedelta(days=settings.STEP_RETENTION_DAYS)
        firsts = Step.objects.filter(number=1, started_at__lt=oldest).order_by("started_at")
        while run_ids := list(firsts.values_list("run", flat=True)[:_RUNS_AT_ONCE]):
            Step.objects.filter(run__in=run_ids).delete()
    if settings.AUDIT_RETENTION_DAYS:
        oldest = Now() - timedelta(days=settings.AUDIT_RETENTION_DAYS)
        periodic.delete_in_batches(InFlight.objects.filter(at__lt=oldest))
        # Other failures go with their run.
        periodic.delete_in_batches(Failure.objects.filter(kept_with=None, at__lt=oldest))
    orphans = ModelCall.objects.filter(orphaned_at__lt=Now() - _ORPHANS_KEPT)
    # A run that was rolled back keeps its usage for as long as its thread.
    orphans.filter(~Exists(Thread.with_discarded.filter(pk=OuterRef("thread_id")))).delete()


def delete_with_threads(thread_ids: Sequence[UUID], **_: Any) -> None:
    """Remove what outlives a run but not its thread. The runs go first, and take their steps."""
    ModelCall.objects.filter(thread_id__in=thread_ids).delete()
