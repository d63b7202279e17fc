from datetime import timedelta

from django.db.models.functions import Now

from agentserver.core.chores import chore
from agentserver.protocols.invocations.models import Invocation

_KEPT_FOR = timedelta(days=30)
_BATCH = 10_000


@chore(every=30)
def forget_old_invocations() -> None:
    old = Invocation.objects.filter(ended_at__lt=Now() - _KEPT_FOR)
    old.filter(pk__in=old.values("pk")[:_BATCH]).delete()
