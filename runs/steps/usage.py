"""What model calls use, and the limits on what one run may use."""

from dataclasses import dataclass, replace
from decimal import Decimal

from django.db.models import F, Sum

from runs.models import Run
from runs.queue import limits
from runs.steps import counters, prices
from runs.steps.models import ModelCall


@dataclass(frozen=True)
class Usage:
    """What a provider reported for one call. Input includes cache reads and writes."""

    model: str
    provider: str
    input_tokens: int | None = None
    """None, like the output, if the provider reported no usage."""
    output_tokens: int | None = None
    cached_tokens: int | None = None
    reasoning_tokens: int | None = None
    cache_write_tokens: int = 0
    cache_write_1h_tokens: int = 0
    cost_usd: Decimal | None = None

    @property
    def is_measured(self) -> bool:
        return self.input_tokens is not None


def priced(run: Run, usage: Usage) -> Usage:
    """The usage with its cost. Each model call that is counted passes through here once."""
    if usage.is_measured:
        cost = prices.cost(
            usage.model,
            usage.provider,
            usage.input_tokens or 0,
            usage.output_tokens or 0,
            usage.cached_tokens or 0,
            usage.cache_write_tokens,
            usage.cache_write_1h_tokens,
        )
        usage = replace(usage, cost_usd=cost)
    counters.count(run.graph_id, usage)
    return usage


class RunLimitReached(BaseException):
    """A model call may not start.

    Like a cancellation it is no `Exception`, so retries, fallbacks and tool error handlers let it
    pass.
    """

    def __init__(self, setting: str, used: str, most: object) -> None:
        self.setting = f"limits.run.{setting}"
        super().__init__(
            f"The run has used {used}, and {self.setting} is {most}, so its next model call did "
            "not start. A new run with no input continues from the last checkpoint."
        )


@dataclass
class Spending:
    """What a run has used so far, in all its attempts."""

    tokens: int = 0
    cost_usd: Decimal = Decimal(0)

    @classmethod
    def stored(cls, run: Run) -> "Spending":
        calls = ModelCall.objects.filter(thread_id=run.thread_id, run_id=run.pk)
        tokens = Sum(F("input_tokens") + F("output_tokens"), default=0)
        return cls(**calls.aggregate(tokens=tokens, cost_usd=Sum("cost_usd", default=0)))

    def add(self, usage: Usage) -> None:
        self.tokens += (usage.input_tokens or 0) + (usage.output_tokens or 0)
        self.cost_usd += usage.cost_usd or 0

    def limit_reached(self) -> RunLimitReached | None:
        most = limits.config().run
        if most.max_tokens and self.tokens >= most.max_tokens:
            return RunLimitReached("max_tokens", f"{self.tokens} tokens", most.max_tokens)
        if most.max_cost_usd and self.cost_usd >= most.max_cost_usd:
            used = f"${self.cost_usd.normalize():f}"
            return RunLimitReached("max_cost_usd", used, f"{most.max_cost_usd:f}")
        return None


def is_limited() -> bool:
    most = limits.config().run
    return bool(most.max_tokens or most.max_cost_usd)
