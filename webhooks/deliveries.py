"""Claiming due deliveries, recording their results, and removing old ones."""

import random
from collections import Counter
from datetime import timedelta

from django.db import transaction
from django.db.models import F
from django.db.models.functions import Now

from agentserver.db import encryption
from agentserver.db.encryption import datakeys, handlers, sealing
from agentserver.db.fields import open_fields
from agentserver.telemetry import metrics
from webhooks import config
from webhooks.models import Attempt, Delivery
from webhooks.sending import Outcome

MOST_PER_RECEIVER = 16
LEASE_MARGIN_SECONDS = 10
LONGEST_PAUSE_SECONDS = 3600
_PURGE_BATCH = 1000


@transaction.atomic
def claim(in_flight: Counter[str]) -> list[Delivery]:
    """Lease some due deliveries whose receivers have room. A lapsed lease makes one due again."""
    full = [receiver for receiver, count in in_flight.items() if count >= MOST_PER_RECEIVER]
    due = (
        Delivery.objects.filter(status=Delivery.Status.PENDING, next_attempt_at__lte=Now())
        .exclude(receiver__in=full)
        .order_by("next_attempt_at")
        .select_for_update(skip_locked=True)
    )
    load, chosen = in_flight.copy(), []
    for delivery_id, receiver in due.values_list("pk", "receiver")[:MOST_PER_RECEIVER]:
        load[receiver] += 1
        if load[receiver] <= MOST_PER_RECEIVER:
            chosen.append(delivery_id)
    lease = timedelta(seconds=config.current().timeout_seconds + LEASE_MARGIN_SECONDS)
    claimed = Delivery.objects.filter(pk__in=chosen)
    claimed.update(attempt_count=F("attempt_count") + 1, next_attempt_at=Now() + lease)
    with encryption.without_keys():  # Each is opened apart, so a lost key holds up no other.
        return list(claimed)


def decrypt(claimed: Delivery) -> str | None:
    """Open a claimed delivery's payload, and give the context that it was stored under."""
    stored = getattr(claimed.payload, "stored", "")
    open_fields(claimed)
    return datakeys.named(key_id).context if (key_id := sealing.data_key_id(stored)) else None


@transaction.atomic
def record(claimed: Delivery, outcome: Outcome, seconds: float) -> None:
    """Store an attempt's result, and either schedule a retry or settle the delivery."""
    row = Delivery.objects.filter(pk=claimed.pk)
    delivery = row.select_for_update().defer("payload").annotate(now=Now()).first()
    if delivery is None:
        return
    # A payload with no context was stored without a key, and so its reply has none to use.
    keeps_reply = not delivery.thread_deleted and (
        encryption.known_context() or not handlers.has("encrypt.blob")
    )
    Attempt.objects.create(
        delivery=delivery,
        number=claimed.attempt_count,
        seconds=seconds,
        status_code=outcome.status_code,
        error=outcome.error,
        reply=(keeps_reply and outcome.reply) or None,
    )
    metrics.webhook_attempts.add("delivered" if outcome.delivered else "failed")
    superseded = delivery.attempt_count != claimed.attempt_count
    if not outcome.delivered and (superseded or delivery.status != Delivery.Status.PENDING):
        return  # Another attempt decides, or has decided.
    left = delivery.queued_at + timedelta(hours=config.current().retry_hours) - delivery.now
    if outcome.retriable and left > timedelta():
        asked = timedelta(seconds=min(outcome.retry_after, left.total_seconds()))
        pause = max(asked, retry_delay(delivery.now - delivery.queued_at))
        row.update(next_attempt_at=Now() + min(left, pause))
        return
    row.update(
        status=Delivery.Status.DELIVERED if outcome.delivered else Delivery.Status.FAILED,
        settled_at=Now(),
        next_attempt_at=None,
        **({"payload": None} if delivery.thread_deleted else {}),
    )


def retry_delay(waited: timedelta) -> timedelta:
    """The delay before the next attempt, which about doubles each time.

    It equals the time waited so far, less some jitter to spread a backlog out.
    """
    seconds = min(max(waited.total_seconds(), 1), LONGEST_PAUSE_SECONDS)
    return timedelta(seconds=seconds * random.uniform(0.8, 1))


def purge() -> None:
    """Delete the settled deliveries that are past retention."""
    cutoff = Now() - timedelta(days=config.current().retention_days)
    old = Delivery.objects.filter(settled_at__lt=cutoff).select_for_update(skip_locked=True)
    while True:
        with transaction.atomic():
            batch = list(old.values_list("pk", flat=True)[:_PURGE_BATCH])
            Delivery.objects.filter(pk__in=batch).only("pk").delete()
        if len(batch) < _PURGE_BATCH:
            return
