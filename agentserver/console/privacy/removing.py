"""Deleting a user's content. Each step may be repeated, and leaves what the next needs to find."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from uuid import UUID

from django.db import transaction
from django.db.models.functions import Now

from agentserver import redis
from agentserver.api import throttle
from agentserver.api.errors import NotFound
from agentserver.auth.callers import Caller
from agentserver.console.models import StaffAction
from agentserver.console.privacy import memories, pseudonyms, stopping
from agentserver.console.privacy.holdings import Holdings, in_batches, uuids
from agentserver.console.search.models import ThreadPassage
from agentserver.db import encryption
from agentserver.events import entries, scripts
from agentserver.runtime import sdk_cache
from assistants import operations as assistants
from runs.feedback.models import Feedback
from runs.models import UNFINISHED, IdempotencyKey, Run
from runs.steps.models import Failure, ModelCall
from threads import access
from threads import operations as threads
from threads.checkpoints import api as checkpoints
from threads.models import Thread
from webhooks.models import Delivery

# How long after its end a run's code is thought able to write to the cache.
_LINGERING = timedelta(hours=1)


def remove(held: Holdings, staff: str, *, shared_too: bool) -> None:
    """Delete all but the rows that stay under a pseudonym."""
    caller = Caller(staff=staff)
    doomed = sorted([*held.own, *held.shared]) if shared_too else held.own
    held.crons.only("pk").delete()
    stopping.stop_runs(held, doomed, staff)
    _delete_records_of_runs(held)  # Early, so that no webhook is sent meanwhile.
    for batch in in_batches(doomed):
        _delete_threads(batch, caller)
    for batch in in_batches(held.shared_and_deleted):
        _delete_remains(batch)
    _delete_runs_elsewhere(held)
    held.invocations.delete()
    for assistant_id in held.assistants.values_list("pk", flat=True):
        with suppress(NotFound):
            assistants.delete(caller, assistant_id)
    memories.delete(held.identity)
    recent = held.transitions.filter(at__gt=Now() - _LINGERING)
    sdk_cache.empty(barring=recent.values_list("run_id", flat=True).distinct())
    throttle.forget(held.identity)


def _delete_records_of_runs(held: Holdings) -> None:
    """These outlive a stateless or deleted run, so only the audit trail leads to them."""
    for model in (Delivery, Failure, Feedback, IdempotencyKey):
        model.objects.filter(run_id__in=held.run_ids).only("pk").delete()
    of_threads = ModelCall.objects.filter(thread_id__in=held.transitions.values("thread_id"))
    of_threads.filter(run_id__in=held.run_ids).delete()


@transaction.atomic
@encryption.without_keys()
def _delete_threads(thread_ids: Sequence[str], caller: Caller) -> None:
    ids = uuids(thread_ids)
    rows = Thread.with_discarded.filter(pk__in=ids).order_by("pk").select_for_update(no_key=True)
    locked = list(rows.values_list("pk", flat=True))
    Feedback.objects.filter(run_id__in=Run.objects.filter(thread__in=locked).values("pk")).delete()
    threads.delete_locked(locked, caller)
    # The runs of others on these threads have left records that quote the state.
    for model in (Delivery, Failure, ModelCall):
        model.objects.filter(thread_id__in=ids).only("pk").delete()
    pseudonyms.allow_changes()
    StaffAction.objects.filter(thread_id__in=ids).update(note="")
    _delete_remains(thread_ids)


def _delete_remains(thread_ids: Sequence[str]) -> None:
    """Remove now, and with any error raised, what a thread's deletion leaves for later."""
    checkpoints.purge(thread_ids)
    redis.client().unlink(*(key for each in thread_ids for key in entries.keys(each)))


def _delete_runs_elsewhere(held: Holdings) -> None:
    """Delete their runs on the threads that stay."""
    by_thread = defaultdict(list)
    for thread_id, run_id in held.runs.values_list("thread_id", "pk"):
        by_thread[thread_id].append(run_id)
    for thread_id, run_ids in by_thread.items():
        _delete_runs(thread_id, run_ids)


@transaction.atomic
def _delete_runs(thread_id: UUID, run_ids: list[UUID]) -> None:
    if not (thread := access.try_lock(thread_id)):
        return
    runs = Run.objects.filter(pk__in=run_ids).exclude(status__in=UNFINISHED)
    keys = entries.keys(thread_id)
    for first, closing in runs.values_list("first_epoch", "log_closing"):
        if first and closing:
            last = entries.EventId(closing["epoch"], entries.UNKNOWN_NUMBER)
            redis.client().eval(scripts.ERASE, len(keys), *keys, f"{first}-0", str(last))
    runs.only("pk").delete()
    # The search index has the words of the runs' metadata, and is rebuilt for a changed thread.
    ThreadPassage.objects.filter(subject=thread_id).delete()
    Thread.with_discarded.filter(pk=thread_id).update(updated_at=thread.now)
