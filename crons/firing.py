"""Starting the runs that are due. A run and its cron's next due time commit together."""

import logging
from datetime import datetime, timedelta
from uuid import UUID

from django.db import transaction
from django.db.models import Q, QuerySet
from django.db.models.functions import Now
from rest_framework.exceptions import APIException

from agentserver.core import db
from agentserver.core.auth import Caller, User
from agentserver.core.changes import Changes
from agentserver.core.encoding import Json, storable
from agentserver.core.errors import explained
from agentserver.core.serializers import validated
from agentserver.core.telemetry import metrics
from crons import schedule
from crons.models import Cron
from runs import admission
from runs.models import Cause, Run
from runs.serializers import RunCreate
from threads.models import Thread

logger = logging.getLogger(__name__)

# Each admission is a subtransaction, and PostgreSQL slows down past 64 of them in one.
_BATCH = 25
# A time that was due by `end_time` may start this late; after longer downtime it is dropped.
_END_GRACE = timedelta(minutes=1)
# A scheduler that freezes must not hold its crons and their threads for good.
_HOLD_LIMIT = "SELECT set_config('idle_in_transaction_session_timeout', '30s', true)"
_OUTCOME = ("next_run_date", "last_fired_at", "last_run_id", "last_error")


def now() -> datetime:
    """The database's clock, which all processes share."""
    return db.execute("SELECT clock_timestamp()", {})[0][0]


def fire_due() -> None:
    """Never waits for a lock: what is locked is another scheduler's, or is found next time."""
    due = list(_due().order_by("next_run_date").values_list("pk", "thread_id"))
    for start in range(0, len(due), _BATCH):
        _fire_batch(dict(due[start : start + _BATCH]))


def run_options(cron: Cron) -> Json:
    own = {"assistant_id": str(cron.assistant_id), "on_completion": cron.on_run_completed}
    return validated(RunCreate, {**cron.payload, **own, "metadata": cron.metadata})


def start_run(cron: Cron, staff: str = "") -> Run:
    creator = Caller(user=User(cron.creator) if cron.creator else None, staff=staff)
    origin = admission.Origin(
        cause=None if staff else Cause.CRON, configurable={"cron_id": str(cron.pk)}
    )
    options = run_options(cron)
    options["metadata"] = {**options["metadata"], "cron_id": str(cron.pk)}
    return admission.admit(creator, cron.thread_id, options, origin)


def unless_ended(cron: Cron, due: datetime | None) -> datetime | None:
    return None if due and cron.end_time and due > cron.end_time else due


def _due() -> QuerySet[Cron]:
    return Cron.objects.filter(enabled=True, next_run_date__lte=Now())


@transaction.atomic
def _fire_batch(threads_by_cron: dict[UUID, UUID | None]) -> None:
    db.execute(_HOLD_LIMIT, {})
    threads = Thread.with_discarded.filter(pk__in=[*filter(None, threads_by_cron.values())])
    held = list(threads.select_for_update(no_key=True, skip_locked=True).values_list("pk"))
    ours = _due().filter(Q(thread=None) | Q(thread__in=[pk for (pk,) in held]))
    crons = list(ours.filter(pk__in=threads_by_cron).select_for_update(skip_locked=True))
    moment, changes = now(), Changes()
    for cron in crons:
        _fire(cron, moment)
        changes.update(cron, **{name: getattr(cron, name) for name in _OUTCOME})
    changes.flush()


def _fire(cron: Cron, moment: datetime) -> None:
    """Counting from `moment`, and not from the due time, skips what downtime missed."""
    cron.next_run_date = None
    try:
        following = schedule.next_due(cron.schedule, cron.timezone, moment)
        cron.next_run_date = unless_ended(cron, following)
        if not (cron.end_time and moment - _END_GRACE > cron.end_time):
            cron.last_fired_at = moment
            cron.last_run_id, cron.last_error = start_run(cron).pk, None
            metrics.cron_firings.add("started")
    except Exception as error:  # If the database is at fault, the next statement fails too.
        cron.last_error = _reason(error)
        metrics.cron_firings.add("failed")
        logger.warning("Cron %s started no run: %s", cron.pk, cron.last_error)


def _reason(error: Exception) -> str:
    if isinstance(error, APIException):
        return explained(error)[1]
    return storable(f"{type(error).__name__}: {error}")
