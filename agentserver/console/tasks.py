"""Periodic tasks that keep the dashboard's counts and enforce audit retention."""

from datetime import timedelta

from django.conf import settings
from django.contrib.sessions.models import Session
from django.utils import timezone

from agentserver.background import periodic
from agentserver.console import rollup
from agentserver.console.models import Receipt, StaffAction
from runs.feedback.models import Feedback
from runs.models import Transition

_RECEIPTS_KEPT = timedelta(days=30)  # Longer than the session in which a page was opened.


@periodic.task(every=10)
def roll_up_runs() -> None:
    rollup.update(timezone.now())


def forget_what_is_old() -> None:
    """Delete expired sessions and receipts, and audit rows that are past retention."""
    periodic.delete_in_batches(Session.objects.filter(expire_date__lt=timezone.now()))
    periodic.delete_in_batches(Receipt.objects.filter(at__lt=timezone.now() - _RECEIPTS_KEPT))
    if settings.AUDIT_RETENTION_DAYS:
        oldest = timezone.now() - timedelta(days=settings.AUDIT_RETENTION_DAYS)
        periodic.delete_in_batches(Transition.objects.filter(at__lt=oldest))
        periodic.delete_in_batches(StaffAction.objects.filter(at__lt=oldest))
        # Other feedback goes with its thread.
        periodic.delete_in_batches(Feedback.objects.filter(thread_id=None, created_at__lt=oldest))


periodic.task(every=300)(forget_what_is_old)
