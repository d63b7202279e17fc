"""Reading a run's steps and usage, for the API and the admin."""

from decimal import Decimal
from uuid import UUID

from django.db.models import Count, Exists, OuterRef, QuerySet, Sum

from agentserver.encoding import Json
from runs.models import Run, RunStatus
from runs.steps.models import ModelCall, Step, StepKind, StepStatus

TOKENS = ("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens")


def steps_of(run: Run, offset: int = 0, limit: int | None = None) -> list[Step]:
    """A run's steps in order of start, each model call with what it used.

    A step that its worker never ended is `interrupted`, and has no end.
    """
    ordered = Step.objects.filter(run=run).order_by("attempt", "number")
    steps = list(ordered[offset : None if limit is None else offset + limit])
    settle(run, steps)
    if models := {(s.attempt, s.number): s for s in steps if s.kind == StepKind.MODEL}:
        attempts, numbers = zip(*models, strict=True)
        near = {"attempt__in": set(attempts), "number__range": (min(numbers), max(numbers))}
        for call in _calls(run.thread_id, run.pk).filter(**near):
            if model := models.get((call.attempt, call.number)):
                model.call = call
    return steps


def settle(run: Run, steps: list[Step]) -> None:
    """Mark as `interrupted` the steps that say `running` though their attempt is over."""
    live_attempt = run.attempt + (run.status != RunStatus.RUNNING)
    for step in steps:
        if step.status == StepStatus.RUNNING and step.attempt < live_attempt:
            step.status = StepStatus.INTERRUPTED


def hide_handled_errors(run: Run, steps: list[Step]) -> None:
    """Drop each message but that of the run's own error. A graph may catch one to hide it."""
    told = run.error or {}
    for error in filter(None, (step.error for step in steps)):
        if error["error"] != told.get("error") or not told["message"].startswith(error["message"]):
            error["message"] = None


def usage_of(thread_id: UUID, run_id: UUID) -> Json:
    """What all of a run's attempts have used, in all and by model."""
    sums = {f"total_{name}": Sum(name, default=0) for name in (*TOKENS, "cost_usd")}
    counts = {"calls": Count("*"), "priced": Count("cost_usd"), "measured": Count("input_tokens")}
    found = _calls(thread_id, run_id).values("model").annotate(**sums, **counts)
    models = [dict(row) for row in found.order_by("model")]
    return {
        **_summed(models),
        "interrupted_calls": _cut_short(thread_id, run_id),
        "by_model": {str(row["model"]): _summed([row]) for row in models},
    }


def has_usage(thread_id: UUID, run_id: UUID) -> bool:
    return _calls(thread_id, run_id).exists()


def _calls(thread_id: UUID, run_id: UUID) -> QuerySet[ModelCall]:
    return ModelCall.objects.filter(thread_id=thread_id, run_id=run_id)


def _summed(models: list[Json]) -> Json:
    """The cost is null, and not 0, if there were calls and none of them has a price."""
    calls, priced, measured = (
        sum(row[name] for row in models) for name in ("calls", "priced", "measured")
    )
    cost = sum((row["total_cost_usd"] for row in models), Decimal(0))
    return {
        **{name: sum(row[f"total_{name}"] for row in models) for name in TOKENS},
        "cost_usd": float(cost) if priced or not calls else None,
        "calls": calls,
        "unpriced_calls": calls - priced,
        "unmeasured_calls": calls - measured,
    }


def _cut_short(thread_id: UUID, run_id: UUID) -> int:
    """Count the calls that ended midway, before their provider said what they had used."""
    same = {"attempt": OuterRef("attempt"), "number": OuterRef("number")}
    counted = Exists(_calls(thread_id, run_id).filter(**same))
    models = Step.objects.filter(~counted, run=run_id, kind=StepKind.MODEL)
    is_live = Exists(
        Run.objects.filter(pk=run_id, status=RunStatus.RUNNING, attempt=OuterRef("attempt"))
    )
    lost = models.filter(~is_live, status=StepStatus.RUNNING)
    broke_off = models.filter(status=StepStatus.ERROR, first_token_at__isnull=False)
    return (lost | broke_off | models.filter(status=StepStatus.INTERRUPTED)).count()
