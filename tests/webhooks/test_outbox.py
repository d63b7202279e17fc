"""A delivery's life, with the dispatcher in this process."""

from collections import Counter
from datetime import timedelta
from uuid import uuid4

import pytest
from django.db import transaction
from django.db.models.functions import Now

from agentserver.api.errors import Conflict
from agentserver.background import hints
from tests.harness import eventually
from tests.webhooks.receiver import Receiver
from webhooks import deliveries, outbox
from webhooks.dispatch import dispatcher
from webhooks.models import Attempt, Delivery
from webhooks.sending import Outcome

LOOPBACK = {"require_https": False, "disable_loopback": False}
UNAVAILABLE = Outcome(503, "The receiver answered 503", retriable=True)


@pytest.fixture(autouse=True)
def _empty_outbox(configure, monkeypatch):
    configure(url=LOOPBACK, timeout_seconds=200)
    monkeypatch.setattr(hints, "send", lambda task: None)
    Delivery.objects.all().delete()
    yield
    Delivery.objects.all().delete()
    eventually(lambda: not dispatcher._in_flight and not claiming())


def claiming():
    return dispatcher._claiming and not dispatcher._claiming.done()


def queued(url="http://127.0.0.1/never-sent"):
    run_id = uuid4()
    outbox.queue(url, run_id=run_id, thread_id=uuid4(), payload={"run_id": run_id})
    return Delivery.objects.filter(run_id=run_id)


def settled(row):
    return eventually(lambda: dispatcher.wake() or row.exclude(status="pending").first())


def test_retries_keep_the_event_id_and_every_result(receiver):
    receiver.statuses = [500, 429]
    delivery = settled(queued(receiver.url))
    assert delivery.status == "delivered"
    results = delivery.attempts.values_list("number", "status_code")
    assert list(results) == [(1, 500), (2, 429), (3, 200)]
    assert {receiver.next().headers["webhook-id"] for _ in results} == {str(delivery.pk)}


def test_failed_delivery_can_be_sent_again(receiver):
    receiver.statuses = [410]
    row = queued(receiver.url)
    assert settled(row).status == "failed"
    outbox.redeliver(row.get().pk)
    assert settled(row).status == "delivered"
    assert receiver.next().headers["webhook-id"] == receiver.next().headers["webhook-id"]


@pytest.mark.parametrize(
    ("asked", "hours"), [("7200", 2), ("9" * 400, 24)], ids=["some", "endless"]
)
def test_retry_after_puts_the_next_attempt_off_within_retry_hours(receiver, asked, hours):
    receiver.statuses, receiver.reply_headers["retry-after"] = [429], asked
    row = queued(receiver.url)
    eventually(lambda: dispatcher.wake() or Attempt.objects.exists())
    pause = row.get().next_attempt_at - row.get().queued_at
    assert pause / timedelta(hours=1) == pytest.approx(hours, abs=0.1)


def test_slow_receiver_delays_no_other(receiver):
    with Receiver() as slow:
        slow.answering.clear()
        backlog = [queued(slow.url) for _ in range(deliveries.MOST_PER_RECEIVER * 3)]
        assert settled(queued(receiver.url)).status == "delivered"
        eventually(lambda: slow.calls.qsize() == deliveries.MOST_PER_RECEIVER)
        assert Attempt.objects.count() == 1
        slow.answering.set()
        assert {settled(row).attempt_count for row in backlog} == {1}


def test_pauses_grow_to_an_hour_and_retries_end_after_a_day():
    row = queued()
    (claimed,) = deliveries.claim(Counter())
    for age, pause in [(0.5, 0.5), (20, 1)]:
        row.update(queued_at=Now() - timedelta(hours=age))
        deliveries.record(claimed, UNAVAILABLE, 0)
        delivery = row.get()
        waited = delivery.next_attempt_at - delivery.attempts.last().ended_at
        assert 0.79 < waited / timedelta(hours=pause) < 1.1
    row.update(queued_at=Now() - timedelta(hours=24))
    deliveries.record(claimed, UNAVAILABLE, 0)
    assert row.get().status == "failed"


def test_lapsed_lease_is_taken_over_and_the_old_attempt_cannot_fail_it():
    row = queued()
    (old,) = deliveries.claim(Counter())
    assert deliveries.claim(Counter()) == []
    row.update(next_attempt_at=Now())
    (new,) = deliveries.claim(Counter())
    deliveries.record(old, Outcome(400, "refused"), 0)
    assert row.get().status == "pending"
    deliveries.record(new, Outcome(200), 0)
    assert row.get().status == "delivered"


def test_deleted_threads_payload_is_sent_if_owed_and_then_dropped(receiver):
    sent = queued(receiver.url)
    (claimed,) = deliveries.claim(Counter())
    deliveries.record(claimed, Outcome(200), 0)
    owed = queued(receiver.url)
    outbox.forget_threads([sent.get().thread_id, owed.get().thread_id])
    assert sent.filter(payload__isnull=True).exists()
    settled(owed)
    assert receiver.next().body["run_id"] == str(owed.get().run_id)
    assert owed.filter(payload__isnull=True).exists()
    with pytest.raises(Conflict):
        outbox.redeliver(owed.get().pk)


def test_nothing_is_queued_by_a_rolled_back_transaction_or_when_disabled(configure):
    with transaction.atomic():
        row = queued()
        transaction.set_rollback(True)
    assert not row.exists()
    configure(http={"disable_webhooks": True})
    assert not queued().exists()


def test_purge_removes_only_what_is_settled_and_old():
    old, recent, pending = queued(), queued(), queued()
    old.update(status="failed", settled_at=Now() - timedelta(days=8))
    recent.update(status="failed", settled_at=Now() - timedelta(days=6))
    deliveries.purge()
    assert [row.exists() for row in (old, recent, pending)] == [False, True, True]


def test_the_start_of_a_refusal_is_kept_without_secrets_until_its_thread_goes(receiver):
    receiver.statuses = [410]
    receiver.say("No route /hook/T0K3N-1?sig=T0K3N-2 for T0K3N-3. \0" + "x" * 100_000)
    row = queued(f"{receiver.url}/T0K3N-1?sig=T0K3N-2")
    row.update(payload={"kwargs": {"context": {"api_key": "T0K3N-3"}}})
    reply = settled(row).attempts.get().reply
    assert reply.startswith("No route /hook/(hidden)?sig=(hidden) for (hidden). \ufffdxx")
    assert (len(reply), reply[-1]) == (2001, "…")
    outbox.forget_threads([row.get().thread_id])
    assert row.get().attempts.get().reply is None
