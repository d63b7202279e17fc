"""One page of a run's steps and child runs, laid out as a tree of bars along a time axis."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal

from django.db.models import Count, Q, Sum
from django.utils import timezone

from agentserver.console import amounts, display
from agentserver.encoding import Json
from runs.models import Run, RunStatus
from runs.steps import reading
from runs.steps.models import ModelCall, Step, StepKind, StepStatus

PAGE_SIZE = 250

_MOST_CHILD_RUNS = 100
_MOST_ANCESTORS = 100
_DEEPEST_INDENT = 12
_TICKS = 4
_GOING_ON = (RunStatus.PENDING, RunStatus.RUNNING)


@dataclass
class Row:
    """A step, or a run that the graph started."""

    kind: str
    name: str
    status: str
    start: datetime
    end: datetime | None
    """None if it goes on, or if its worker was lost."""
    attempt: int = 0
    anchor: str = ""
    url: str = ""
    waited_until: datetime | None = None
    """When a model's first token came, or a child run left the queue."""
    used: str = ""
    error: Json | None = None
    inside: list["Row"] = field(default_factory=list)

    def covers(self, moment: datetime) -> bool:
        return self.start <= moment and (
            moment <= self.end if self.end else self.status in _GOING_ON
        )


def page(run: Run, number: int, *, costs: bool, payloads: bool) -> Json | None:
    """What `_waterfall.html` draws, or None if the run has no steps.

    `costs` and `payloads` say whether the reader may see usage, and what tools were given.
    """
    count = Step.objects.filter(run=run).count()
    pages = (count - 1) // PAGE_SIZE + 1
    number = max(1, min(number, pages))
    offset = (number - 1) * PAGE_SIZE
    if not (found := reading.steps_of(run, offset, PAGE_SIZE + 1)):
        return None
    steps, following = found[:PAGE_SIZE], found[PAGE_SIZE:]
    roots = _tree([*_ancestors(run, steps), *steps], costs, payloads)
    start, until = steps[0].started_at, following[0].started_at if following else None
    children = _child_rows(run, start if offset else None, until, costs)
    for child in children:
        _place(child, roots)
    # A step around the others may outlast this page by far, and would squeeze them together.
    outer = {(each.attempt, each.parent) for each in found if following}
    inner = [each for each in found if (each.attempt, each.number) not in outer]
    end = max(each.ended_at or each.started_at for each in inner)
    if not until and run.status == RunStatus.RUNNING:
        end = max(end, timezone.now())
    span, since_the_first = end - start, start - _first_start(run, steps)
    return {
        "rows": list(_drawn(roots, start, end)),
        "ticks": [length(since_the_first + span * n / _TICKS) for n in range(_TICKS + 1)],
        "count": count,
        "first": offset + 1,
        "last": offset + len(steps),
        "number": number,
        "pages": pages,
        "failed": _last_failed(run) if pages > 1 else None,
        "most_children": len(children) == _MOST_CHILD_RUNS and _MOST_CHILD_RUNS,
    }


def length(time: timedelta) -> str:
    seconds = max(time.total_seconds(), 0)
    if seconds < 1:
        return f"{seconds * 1000:.{1 if 0 < seconds < 0.01 else 0}f} ms"
    return f"{seconds:.2f} s" if seconds < 600 else display.duration(time)


def address(step: Step) -> str:
    """The link to a step's row, from anywhere in the admin."""
    earlier = Q(attempt__lt=step.attempt) | Q(attempt=step.attempt, number__lt=step.number)
    number = Step.objects.filter(earlier, run=step.run_id).count() // PAGE_SIZE + 1
    return f"{display.admin_url('runs_run_change', step.run_id, steps=number)}#{_anchor(step)}"


def _anchor(step: Step) -> str:
    return f"step-{step.attempt}-{step.number}"


def _first_start(run: Run, steps: list[Step]) -> datetime:
    first = Step.objects.filter(run=run).order_by("attempt", "number")
    return first.values_list("started_at", flat=True).first() or steps[0].started_at


def _last_failed(run: Run) -> str | None:
    failed = Step.objects.filter(run=run, status=StepStatus.ERROR).defer("error")
    return address(step) if (step := failed.order_by("attempt", "number").last()) else None


def _ancestors(run: Run, steps: list[Step]) -> list[Step]:
    """The steps of earlier pages that these are inside. Only a page's first attempt has any."""
    first, found = steps[0], list[Step]()
    level = [each for each in steps if each.attempt == first.attempt]
    seen = {each.number for each in level}
    while level and len(found) < _MOST_ANCESTORS:
        wanted = {each.parent for each in level if each.parent} - seen
        level = list(Step.objects.filter(run=run, attempt=first.attempt, number__in=wanted))
        found, seen = found + level, seen | wanted
    reading.settle(run, found)
    return sorted(found, key=lambda each: each.number)


def _tree(steps: list[Step], costs: bool, payloads: bool) -> list[Row]:
    """The outermost rows. A step comes after the one that it is inside."""
    roots, rows = list[Row](), dict[tuple[int, int | None], Row]()
    for step in steps:
        row = Row(step.kind, step.name, step.status, step.started_at, step.ended_at, step.attempt)
        row.anchor, row.waited_until, row.error = _anchor(step), step.first_token_at, step.error
        if payloads and step.kind == StepKind.TOOL:
            row.url = display.admin_url("tool_step", step.run_id, step.attempt, step.number)
        if costs and (call := step.call):
            row.used = _used(call.input_tokens, call.output_tokens, call.cost_usd)
        outer = rows.get((step.attempt, step.parent))
        (outer.inside if outer else roots).append(row)
        rows[step.attempt, step.number] = row
    return roots


def _used(input: int | None, output: int | None, cost: Decimal | None) -> str:
    if input is None:
        return "no usage reported"
    return f"{input:,} in · {output or 0:,} out · {amounts.dollars(cost)}"


def _child_rows(run: Run, since: datetime | None, until: datetime | None, costs: bool) -> list[Row]:
    period = {"created_at__gte": since, "created_at__lt": until}
    found = Run.objects.filter(parent_run_id=run.pk, **{k: v for k, v in period.items() if v})
    light = found.only("thread", "graph_id", "status", "created_at", "started_at", "ended_at")
    children = list(light.order_by("created_at")[:_MOST_CHILD_RUNS])
    calls = ModelCall.objects.filter(
        thread_id__in={each.thread_id for each in children if costs},
        run_id__in=[each.pk for each in children],
    )
    sums = calls.values_list("run_id").annotate(
        Sum("input_tokens"),
        Sum("output_tokens"),
        Sum("cost_usd"),
        unpriced=Count("*") - Count("cost_usd"),
    )
    used = {
        run_id: _used(input, output, cost) + (" and more" if unpriced and cost is not None else "")
        for run_id, input, output, cost, unpriced in sums
    }
    return [
        Row(
            *("run", f"{each.graph_id} {display.short(each.pk)}", each.status),
            *(each.created_at, each.ended_at),
            url=display.admin_url("runs_run_change", each.pk),
            waited_until=each.started_at,
            used=used.get(each.pk, ""),
        )
        for each in children
    ]


def _place(child: Row, level: list[Row]) -> None:
    """Put a child run inside the innermost step that must have started it.

    Only the time tells, so among steps that ran side by side it stays at their level.
    """
    while len(holders := [r for r in level if r.kind != "run" and r.covers(child.start)]) == 1:
        level = holders[0].inside
    level.append(child)
    level.sort(key=lambda row: row.start)


def _drawn(roots: list[Row], start: datetime, end: datetime) -> Iterator[Json]:
    """The rows from top to bottom, each with its bar in percent of the axis."""
    span = max(end - start, timedelta(microseconds=1))

    def at(moment: datetime) -> float:
        return max(0.0, min(100.0, 100 * ((moment - start) / span)))

    upcoming, attempt = [(row, 0) for row in reversed(roots)], 0
    while upcoming:
        row, depth = upcoming.pop()
        upcoming += [(each, depth + 1) for each in reversed(row.inside)]
        left, right = at(row.start), at(row.end or (end if row.status in _GOING_ON else row.start))
        waited = at(row.waited_until) - left if row.waited_until else 0
        yield {
            **vars(row),
            "begins_attempt": row.attempt > attempt,
            "took": length(row.end - row.start) if row.end else display.NOTHING,
            "waited": row.waited_until and length(row.waited_until - row.start),
            "style": f"--depth: {min(depth, _DEEPEST_INDENT)}; --left: {left:.2f}%; "
            f"--width: {right - left:.2f}%; --waited: {100 * waited / (right - left or 1):.0f}%",
        }
        attempt = max(attempt, row.attempt)
