"""Starting the runs that are due. A run and its cron's next due time commit together."""

import logging
from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple
from uuid import UUID

from django.db import transaction
from django.db.models import Q, QuerySet
from django.db.models.functions import Now
from rest_framework.exceptions import APIException

from agentserver import db
from agentserver.api.errors import describe_error
from agentserver.auth.callers import Caller, User
from agentserver.db import DATABASE_FAULTS, encryption
from agentserver.db.fields import open_fields
from agentserver.encoding import Json, storable
from agentserver.telemetry import metrics
from crons import schedule
from crons.models import Cron
from runs import admission
from runs.models import Cause, Run
from runs.options import RunOptions
from runs.serializers import run_options
from threads.models import Thread

logger = logging.getLogger(__name__)

# Each admission is a subtransaction, and PostgreSQL slows down past 64 of them in one.
_BATCH = 25
# A time that was due by `end_time` may start this late; after longer downtime it is dropped.
_END_GRACE = timedelta(minutes=1)
# A scheduler that freezes must not hold its crons and their threads for good.
_LONGEST_HOLD_SECONDS = 30
_RETRY = timedelta(minutes=1)
_OUTCOME = ("next_run_date", "last_fired_at", "last_run_id", "last_error")


class _Firing(NamedTuple):
    """A due cron and its run, which is described before any lock since user code has a say."""

    cron: Cron
    request: admission.Authorized | Exception


def fire_due() -> None:
    """Start a run for each cron that is due.

    Locked rows are skipped: another scheduler has them, or the next tick finds them.
    """
    due = list(_due().order_by("next_run_date").values_list("pk", flat=True))
    for start in range(0, len(due), _BATCH):
        with encryption.without_keys():  # So that one tenant's lost key stops only its own crons.
            crons = list(_due().filter(pk__in=due[start : start + _BATCH]))
        _fire_batch({cron.pk: _Firing(cron, _request_or_error(cron)) for cron in crons})


def options_of(cron: Cron) -> RunOptions:
    """The options of the runs that a cron starts."""
    metadata = {**cron.metadata, "cron_id": str(cron.pk)}
    own = {"assistant_id": str(cron.assistant_id), "on_completion": cron.on_run_completed}
    return run_options({**cron.payload, **own, "metadata": metadata})


def priority_settings(cron: Cron) -> Json | None:
    """What the project's handler gives a scheduled firing. Call it outside any transaction."""
    return _request(cron).priority_settings


def start_run(cron: Cron, staff: str = "", queued_as: Json | None = None) -> Run:
    """Admit one run as the cron's creator.

    `staff` names who fired it by hand, and `queued_as` is its `priority_settings`.
    """
    request = _request(cron, staff)
    return _admit(cron, replace(request, priority_settings=queued_as) if staff else request)


def _admit(cron: Cron, request: admission.Authorized) -> Run:
    with encryption.under(encryption.context_of(cron.metadata)):
        return admission.commit(request)


def _request(cron: Cron, staff: str = "") -> admission.Authorized:
    creator = Caller(user=User(cron.creator) if cron.creator else None, staff=staff)
    origin = admission.Origin(
        cause=None if staff else Cause.CRON, configurable={"cron_id": str(cron.pk)}
    )
    return admission.authorize(creator, cron.thread_id, options_of(cron), origin)


def _request_or_error(cron: Cron) -> admission.Authorized | Exception:
    try:
        open_fields(cron)
        return _request(cron)
    except DATABASE_FAULTS:
        raise
    except Exception as error:
        return error


def unless_ended(cron: Cron, due: datetime | None) -> datetime | None:
    """Return `due`, or None if it falls after the cron's end time."""
    return None if due and cron.end_time and due > cron.end_time else due


def _due() -> QuerySet[Cron]:
    return Cron.objects.filter(enabled=True, next_run_date__lte=Now())


@transaction.atomic
def _fire_batch(firings: dict[UUID, _Firing]) -> None:
    """Lock and fire these crons. As everywhere, threads are locked first."""
    db.evaluate(db.IdleTransactionLimit(_LONGEST_HOLD_SECONDS))
    threads = Thread.with_discarded.filter(
        pk__in={each.cron.thread_id for each in firings.values()}
    )
    held = list(threads.select_for_update(no_key=True, skip_locked=True).values_list("pk"))
    ours = _due().filter(Q(thread=None) | Q(thread__in=[pk for (pk,) in held]))
    with encryption.without_keys():
        crons = list(ours.filter(pk__in=firings).select_for_update(skip_locked=True))
    moment = db.now()
    for cron in crons:
        seen, request = firings[cron.pk]
        if cron.updated_at == seen.updated_at:  # Or else the next tick fires it as edited.
            _fire(cron, request, moment)
            cron.save(update_fields=_OUTCOME)


def _fire(cron: Cron, request: admission.Authorized | Exception, moment: datetime) -> None:
    """Start the cron's run and set its next due time, without saving the row.

    The next time counts from `moment`, so firings missed during downtime are skipped. If it
    cannot be worked out, as when this machine lacks the time zone, the firing is put off.
    """
    cron.next_run_date = unless_ended(cron, moment + _RETRY)
    try:
        following = schedule.next_due(cron.schedule, cron.timezone, moment)
        cron.next_run_date = unless_ended(cron, following)
        if not (cron.end_time and moment - _END_GRACE > cron.end_time):
            cron.last_fired_at = moment
            if isinstance(request, Exception):
                raise request
            cron.last_run_id, cron.last_error = _admit(cron, request).pk, None
            metrics.cron_firings.add("started")
    except Exception as error:  # If the database is at fault, the next statement fails too.
        cron.last_error = _error_text(error)
        metrics.cron_firings.add("failed")
        logger.warning("Cron %s started no run: %s", cron.pk, cron.last_error)


def _error_text(error: Exception) -> str:
    if isinstance(error, APIException):
        return describe_error(error)[1]
    return storable(f"{type(error).__name__}: {error}")
