from datetime import timedelta

from django.db.models.functions import Now

from agentserver.core.chores import chore, delete_in_batches
from runs import recovery
from runs.models import IdempotencyKey, WorkerProcess


@chore(every=2)
def recover_runs() -> None:
    """Workers do this too. Here it also ends a cancelled run when no worker is left."""
    recovery.recover_lapsed()


@chore(every=30)
def forget_what_has_expired() -> None:
    delete_in_batches(IdempotencyKey.objects.filter(expires_at__lt=Now()))
    WorkerProcess.objects.filter(seen_at__lt=Now() - timedelta(minutes=10)).delete()
