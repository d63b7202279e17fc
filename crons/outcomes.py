"""Whether each cron still fires, and how its last run ended."""

from datetime import timedelta

from django.db.models import Case, F, OuterRef, Q, QuerySet, Subquery, Value, When
from django.db.models.functions import Now

from runs.models import Run, RunStatus, Transition
from threads import questions

ACTIVE, OVERDUE, PAUSED, ENDED = STATES = ("active", "overdue", "paused", "ended")

_LATE = timedelta(minutes=1)


def with_outcome(crons: QuerySet) -> QuerySet:
    """Add `state`, `last_status`, and `paused_thread_id` if the last run's thread still waits.

    The status comes from the audit trail, since a stateless run is soon gone.
    """
    trail = Transition.objects.filter(run_id=OuterRef("last_run_id")).order_by("-at", "-pk")
    ended = trail.exclude(status=Transition.DELETED)
    left_it = Run.objects.filter(
        pk=OuterRef(OuterRef("last_run_id")), checkpoint_id=F("thread__checkpoint_id")
    )
    paused = questions.paused().filter(pk=Subquery(left_it.values("thread")))
    return crons.annotate(
        state=Case(
            When(Q(next_run_date=None) | Q(end_time__lt=Now()), then=Value(ENDED)),
            When(enabled=False, then=Value(PAUSED)),
            When(next_run_date__lt=Now() - _LATE, then=Value(OVERDUE)),
            default=Value(ACTIVE),
        ),
        last_status=Subquery(ended.values("status")[:1]),
        paused_thread_id=Subquery(paused.values("thread_id")),
        asked_at=Subquery(paused.values("waiting_since")),
    )


def failing(crons: QuerySet) -> QuerySet:
    """Keep the crons that failed last time and will fire again. They come from `with_outcome`."""
    failed = Q(last_status__in=(RunStatus.ERROR, RunStatus.TIMEOUT))
    return crons.filter(Q(last_error__isnull=False) | failed, state__in=(ACTIVE, OVERDUE))
