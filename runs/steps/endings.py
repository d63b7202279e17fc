"""What is kept when an attempt ends: its last steps, why it failed, and what a stop cut short."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

from django.db import transaction
from django.db.models import Exists, OuterRef, Q

from agentserver.db import DATABASE_FAULTS
from agentserver.encoding import Json
from runs.models import Run, RunStatus, Transition
from runs.steps import writer
from runs.steps.models import Failure, Step, StepKind, StepStatus
from runs.steps.writer import Batch

logger = logging.getLogger(__name__)

_LONGEST_MESSAGE = 10_000


@dataclass(frozen=True)
class Report:
    """What only the worker that made an attempt knows about its end."""

    last_steps: Batch | None = None
    in_flight: Json | None = None
    node: str = ""
    """Where the graph raised."""
    traceback: list[Json] | None = None


def store(run: Run, status: str, error: Json | None, report: Report | None, at: datetime) -> None:
    """Call in the transaction that gives a locked run `status`, while it still has its old one."""
    if report and report.last_steps and status != Transition.ROLLED_BACK:
        writer.write_with_finish(report.last_steps)
    if status == RunStatus.SUCCESS or run.status != RunStatus.RUNNING:
        return
    cut = report.in_flight if report else None
    if not (report and status == RunStatus.ERROR):
        with _without_harm(run):
            cut = cut if report else _stored_as_running(run)
            if cut is not None:
                writer.note_in_flight(run.pk, run.attempt, cut)
    if error and status in (RunStatus.ERROR, RunStatus.TIMEOUT):
        with _without_harm(run):
            _failure(run, error, report or Report(), cut or {}, at).save(force_insert=True)


def nodes_around(steps: Json, number: int | None) -> str:
    """The nodes that hold one of `InFlight.steps`, and itself if it is one, as in "outer/inner"."""
    names = []
    while step := steps.get(str(number)):
        names += [step["name"]] if step["kind"] == StepKind.NODE else []
        number = step["parent"]
    return "/".join(reversed(names))


@contextmanager
def _without_harm(run: Run) -> Iterator[None]:
    """Let the run end even if what the block writes is refused."""
    with transaction.atomic():
        try:
            yield
        except DATABASE_FAULTS:
            raise
        except Exception:
            logger.exception("How run %s ended could not be recorded", run.pk)
            transaction.set_rollback(True)


def _stored_as_running(run: Run) -> Json | None:
    """What was in flight, if the worker cannot say. None if the attempt has recorded no step."""
    steps = Step.objects.filter(run=run, attempt=run.attempt)
    # A worker that loses the database cancels its own steps, and may store that later.
    got_over_it = steps.filter(number=OuterRef("parent"), status=StepStatus.SUCCESS)
    cancelled = Q(~Exists(got_over_it), status=StepStatus.INTERRUPTED)
    columns = ("number", "kind", "name", "parent", "started_at", *writer.PLACE_OF_A_CALL)
    found = steps.filter(Q(status=StepStatus.RUNNING) | cancelled).values(*columns)
    cut = {
        str(row.pop("number")): {**row, "started_at": row["started_at"].timestamp()}
        for row in found
    }
    return cut if cut or steps.exists() else None


def _failure(run: Run, error: Json, report: Report, cut: Json, at: datetime) -> Failure:
    is_stateless = run.discard_after_seconds is not None
    return Failure(
        run_id=run.pk,
        kept_with=None if is_stateless else run,
        at=at,
        thread_id=run.thread_id,
        assistant_id=run.assistant_id,
        graph_id=run.graph_id,
        cron_id=run.config["configurable"].get("cron_id"),
        kind=error["error"],
        node=report.node or nodes_around(cut, max(map(int, cut), default=None)),
        message=error["message"][:_LONGEST_MESSAGE],
        traceback=report.traceback,
    )
