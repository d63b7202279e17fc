from datetime import timedelta

from django.db.models.functions import Now

from agentserver.core.chores import chore
from runs import recovery
from runs.models import IdempotencyKey, WorkerProcess

_BATCH = 10_000


@chore(every=2)
def recover_runs() -> None:
    """Workers do this too. Here it also ends a cancelled run when no worker is left."""
    recovery.recover_lapsed()


@chore(every=30)
def forget_what_has_expired() -> None:
    expired = IdempotencyKey.objects.filter(expires_at__lt=Now())
    expired.filter(pk__in=expired.values("pk")[:_BATCH]).delete()
    WorkerProcess.objects.filter(seen_at__lt=Now() - timedelta(minutes=10)).delete()
