"""The periodic task that deletes old invocations."""

from datetime import timedelta

from django.db.models.functions import Now

from agentserver.background import periodic
from agentserver.protocols.invocations.models import Invocation

_KEPT_FOR = timedelta(days=30)


@periodic.task(every=30)
def forget_old_invocations() -> None:
    periodic.delete_in_batches(Invocation.objects.filter(ended_at__lt=Now() - _KEPT_FOR))
