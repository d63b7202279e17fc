from datetime import timedelta

from django.conf import settings
from django.contrib.sessions.models import Session
from django.utils import timezone

from agentserver.console import tallies
from agentserver.console.models import StaffAction
from agentserver.core.chores import chore, delete_in_batches
from runs.feedback.models import Feedback
from runs.models import Transition


@chore(every=10)
def tally_runs() -> None:
    tallies.update(timezone.now())


def forget_what_is_old() -> None:
    delete_in_batches(Session.objects.filter(expire_date__lt=timezone.now()))
    if settings.AUDIT_RETENTION_DAYS:
        oldest = timezone.now() - timedelta(days=settings.AUDIT_RETENTION_DAYS)
        delete_in_batches(Transition.objects.filter(at__lt=oldest))
        delete_in_batches(StaffAction.objects.filter(at__lt=oldest))
        # Other feedback goes with its thread.
        delete_in_batches(Feedback.objects.filter(thread_id=None, created_at__lt=oldest))


chore(every=300)(forget_what_is_old)
