from datetime import timedelta

from django.conf import settings
from django.contrib.sessions.models import Session
from django.db.models import QuerySet
from django.utils import timezone

from agentserver.console import tallies
from agentserver.console.models import StaffAction
from agentserver.core.chores import chore
from runs.feedback.models import Feedback
from runs.models import Transition

_BATCH = 10_000


@chore(every=10)
def tally_runs() -> None:
    tallies.update(timezone.now())


def forget_what_is_old() -> None:
    _delete(Session.objects.filter(expire_date__lt=timezone.now()))
    if settings.AUDIT_RETENTION_DAYS:
        oldest = timezone.now() - timedelta(days=settings.AUDIT_RETENTION_DAYS)
        _delete(Transition.objects.filter(at__lt=oldest))
        _delete(StaffAction.objects.filter(at__lt=oldest))
        # Other feedback goes with its thread.
        _delete(Feedback.objects.filter(thread_id=None, created_at__lt=oldest))


chore(every=300)(forget_what_is_old)


def _delete(rows: QuerySet) -> None:
    while rows.filter(pk__in=rows.values("pk")[:_BATCH]).delete()[0] == _BATCH:
        pass
