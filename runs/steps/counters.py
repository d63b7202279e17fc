"""Model calls in the metrics."""

from typing import TYPE_CHECKING

from agentserver.telemetry import metrics

if TYPE_CHECKING:
    from runs.steps.usage import Usage

_MOST_MODELS = 100

_models: set[str] = set()


def count(graph_id: str, usage: "Usage") -> None:
    if len(_models) < _MOST_MODELS:
        _models.add(usage.model)
    model = usage.model if usage.model in _models else "other"
    metrics.model_calls.add(graph_id, model, "false" if usage.cost_usd is None else "true")
    for kind in ("input", "output", "cached", "reasoning"):
        if tokens := getattr(usage, f"{kind}_tokens"):
            metrics.model_tokens.add(graph_id, model, kind, amount=tokens)
    if usage.cost_usd is not None:
        metrics.model_cost.add(graph_id, model, amount=float(usage.cost_usd))
