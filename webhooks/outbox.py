"""What other apps call to queue, resend and erase webhooks."""

from collections.abc import Iterable
from functools import partial
from urllib.parse import urlsplit
from uuid import UUID

from django.db import transaction
from django.db.models import Case, Exists, F, OuterRef, Q, When
from django.db.models.functions import Now

from agentserver.api.errors import Conflict
from agentserver.background import hints
from agentserver.encoding import Json
from webhooks import config, tasks
from webhooks.models import Attempt, Delivery

_failures = Attempt.objects.filter(delivery=OuterRef("pk")).exclude(error="")
RETRYING = Q(Exists(_failures.filter(ended_at__gte=OuterRef("queued_at"))), status="pending")
"""The deliveries that have failed since they were queued, and will be tried again."""
FAILING = Q(status="failed") | RETRYING


def queue(url: str, *, run_id: UUID, thread_id: UUID, payload: Json) -> None:
    """Queue a run's webhook. Call it inside the transaction that ends the run."""
    if config.current().enabled:
        Delivery.objects.create(
            url=url, receiver=_receiver(url), run_id=run_id, thread_id=thread_id, payload=payload
        )
        _deliver_after_commit()


def redeliver(delivery_id: UUID) -> None:
    """Send again now, under the same event id, with a new period of retries."""
    if not config.current().enabled:
        raise Conflict("Webhooks are off (http.disable_webhooks)")
    found = Delivery.objects.filter(pk=delivery_id, payload__isnull=False).update(
        status=Delivery.Status.PENDING, queued_at=Now(), next_attempt_at=Now(), settled_at=None
    )
    if not found:
        raise Conflict("The payload is gone: its thread was deleted, or it is past retention")
    _deliver_after_commit()


def forget_threads(thread_ids: Iterable[UUID]) -> None:
    """Erase the payloads of deleted threads. A pending one is erased once it is settled."""
    Delivery.objects.filter(thread_id__in=thread_ids).update(
        thread_deleted=True, payload=Case(When(status=Delivery.Status.PENDING, then=F("payload")))
    )
    # A reply may quote the payload.
    Attempt.objects.filter(delivery__thread_id__in=thread_ids, reply__isnull=False).update(
        reply=None
    )


def _receiver(url: str) -> str:
    try:
        return urlsplit(url).netloc.rpartition("@")[2].lower() or "this server"
    except ValueError:
        return "unknown"  # The run must end whatever its URL is; the attempt will say why.


def _deliver_after_commit() -> None:
    transaction.on_commit(partial(hints.send, tasks.deliver))
