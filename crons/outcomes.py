"""How each cron's last run ended."""

from django.db.models import OuterRef, Q, QuerySet, Subquery

from runs.models import RunStatus, Transition


def with_outcome(crons: QuerySet) -> QuerySet:
    """Add `last_status` from the audit trail, since a stateless run is soon gone."""
    trail = Transition.objects.filter(run_id=OuterRef("last_run_id")).order_by("-at", "-pk")
    ended = trail.exclude(status=Transition.DELETED)
    return crons.annotate(last_status=Subquery(ended.values("status")[:1]))


def failing(crons: QuerySet) -> QuerySet:
    """Keep the enabled crons whose last firing failed. `crons` comes from `with_outcome`."""
    failed = Q(last_status__in=(RunStatus.ERROR, RunStatus.TIMEOUT))
    return crons.filter(Q(last_error__isnull=False) | failed, enabled=True)
