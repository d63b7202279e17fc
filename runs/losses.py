"""What becomes of a run that loses its process.

Only a run that dies alone spends a retry. Runs that die together become *suspects*, each of which
is tried again apart from all others, so that the one to blame does die alone.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from datetime import timedelta
from enum import Enum, auto
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.db.models.functions import Now

from agentserver import db
from agentserver.node.errors import NodeDied
from runs import lifecycle
from runs.audit import Reason
from runs.lifecycle import Outcome
from runs.models import Cause, Lease, Run, RunStatus

_LAPSES_OF_A_SUSPECT = 2
"""Machines fail for many reasons, so one lapse says nothing about the runs that were there."""
_MOST_FREE_LAPSES = 10
"""This ends a run that is never alone, such as the parent of one that brings machines down."""


class Blame(Enum):
    NOBODY = auto()
    UNKNOWN = auto()
    """One of the runs is to blame, but has done nothing that it may not do in its own process."""
    WHOEVER_IS_ALONE = auto()


@dataclass(frozen=True)
class Ending:
    """Why a process is gone. `how` continues "Its process"."""

    how: str
    blame: Blame


@dataclass(frozen=True)
class Loss:
    """The verdict on one attempt. It is kept on the lease, where any process can act on it."""

    charged: bool
    suspect: bool
    how: str | None = None
    """What a supervisor saw. If it is set, the process is known to be dead."""
    read_since: float | None = None
    """When a process first set out to read the state that the run left."""

    @classmethod
    def on(cls, lease: Lease) -> "Loss":
        stored: Any = lease.loss  # A later release may have added to it.
        return cls(**{field.name: stored.get(field.name) for field in fields(cls)})


def judge_death(worker: str, ending: Ending, nodes: Mapping[str, list[str]]) -> list[Lease]:
    """Give a verdict on each run of a process that has died, and end their leases."""
    held = _with_runs(_leases(worker=worker))
    with transaction.atomic():
        db.evaluate(db.IdleTransactionLimit(settings.LEASE_SECONDS))
        for lease, run in held:
            loss = Loss(
                charged=ending.blame == Blame.WHOEVER_IS_ALONE and len(held) == 1,
                suspect=ending.blame != Blame.NOBODY or run.attempt > 1,
                how=ending.how + _place(nodes.get(str(run.pk))),
            )
            _same(lease).update(loss=asdict(loss), expires_at=Now())
    return list(Lease.objects.filter(pk__in=[lease.pk for lease, _ in held], loss__isnull=False))


def judge_death_of_node(run: Run, death: NodeDied, nodes: list[str]) -> Lease | None:
    """Give a verdict on a run whose Node process has died, by the same rules, and end its lease."""
    # A worker with no supervisor never gets a suspect alone while other runs keep coming.
    is_alone = not death.company or run.attempt > _MOST_FREE_LAPSES
    loss = Loss(
        charged=death.cause == "crash" and is_alone,
        suspect=death.cause != "other" or run.attempt > 1,
        how=f"(Node.js) {death.how}{_place(nodes)}",
    )
    lease = Lease.objects.filter(pk=run.pk, attempt=run.attempt)
    lease.update(loss=asdict(loss), expires_at=Now())
    return lease.first()


def judged(lapsed: Lease) -> Lease | None:
    """A lapsed lease with its verdict, or None if it has since been renewed or settled."""
    still = _same(lapsed).filter(expires_at=lapsed.expires_at)
    if still.filter(loss__isnull=True).exists():
        _judge_lapse(lapsed)
    return still.filter(loss__isnull=False).first()


def seconds_since_first_read(lease: Lease) -> float:
    now = db.now().timestamp()
    if not (loss := Loss.on(lease)).read_since:
        _same(lease).filter(loss=lease.loss).update(loss=asdict(replace(loss, read_since=now)))
    return now - (loss.read_since or now)


def _judge_lapse(lapsed: Lease) -> None:
    """Give a verdict on a run whose lease has lapsed, and on those that went silent with it.

    Nobody saw what happened, and it may have been the whole machine or container. So company is
    counted across all the processes of the worker.
    """
    worker = Run.objects.filter(pk=lapsed.pk).values_list("worker", flat=True).first() or ""
    at_the_same_time = lapsed.expires_at + timedelta(seconds=min(3, settings.LEASE_SECONDS / 2))
    of_worker = _leases(worker__startswith=worker.partition("/")[0])
    held = _with_runs(of_worker.filter(expires_at__lte=at_the_same_time))
    suspects = sum(bool(run.suspect) for _, run in held)
    with transaction.atomic():  # All at once, or the last to be settled would seem to be alone.
        db.evaluate(db.IdleTransactionLimit(settings.LEASE_SECONDS))
        for lease, run in held:
            lapses = (run.lapses or 0) + 1
            is_alone = len(held) == 1 or (tolerates_no_other(run) and suspects == 1)
            loss = Loss(is_alone or lapses > _MOST_FREE_LAPSES, lapses >= _LAPSES_OF_A_SUSPECT)
            _same(lease).filter(loss__isnull=True).update(loss=asdict(loss))


def tolerates_no_other(suspect: Run) -> bool:
    """Whether it may be bringing down whole workers, so that each must run one such at a time."""
    return (suspect.lapses or 0) >= _LAPSES_OF_A_SUSPECT


def may_end_here(run: Run) -> bool:
    """Whether the run would fail if this attempt died alone."""
    return run.crashes >= settings.BG_JOB_MAX_RETRIES


def suspect_the_displaced(worker: str) -> None:
    """Mark the runs that a process is about to hand back, if it is not their first time."""
    held = _leases(worker=worker, attempt__gt=1).values_list("pk", flat=True)
    for run_id in list(held):
        Run.objects.filter(pk=run_id, worker=worker, status=RunStatus.RUNNING).update(suspect=True)


def outcome_of(run: Run, lease: Lease) -> Outcome:
    loss = Loss.on(lease)
    if lease.deadline < lease.expires_at:
        return lifecycle.timed_out()
    if not (loss.charged and may_end_here(run)):
        return Outcome(RunStatus.PENDING, Reason(Cause.LOST_LEASE))
    message = f"The run lost its worker {run.crashes + 1} times, and is not tried again."
    if loss.how:
        message += f" Its process {loss.how}."
    error = {"error": "RunsExceededMaxAttempts", "message": message}
    return Outcome(RunStatus.ERROR, Reason(Cause.LOST_LEASE), error)


def count_against(run: Run, loss: Loss) -> None:
    run.crashes += loss.charged
    run.suspect = run.suspect or loss.suspect
    if not loss.how:
        run.lapses = (run.lapses or 0) + 1


def _place(nodes: list[str] | None) -> str:
    if nodes is None:
        return ""
    names = ", ".join(map(repr, nodes))
    return f" in node{'s' * (len(nodes) > 1)} {names}" if nodes else " outside any node"


def _leases(**of_run: Any) -> QuerySet[Lease]:
    return Lease.objects.filter(Exists(Run.objects.filter(pk=OuterRef("pk"), **of_run)))


def _same(lease: Lease) -> QuerySet[Lease]:
    return Lease.objects.filter(pk=lease.pk, attempt=lease.attempt)


def _with_runs(leases: QuerySet[Lease]) -> list[tuple[Lease, Run]]:
    found = list(leases.order_by("pk"))
    runs = Run.objects.only("attempt", "suspect", "lapses").in_bulk([each.pk for each in found])
    return [(lease, runs[lease.pk]) for lease in found if lease.pk in runs]
