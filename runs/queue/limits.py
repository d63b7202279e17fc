"""The `limits` section of the config."""

from decimal import Decimal
from functools import cache
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from agentserver import project
from agentserver.project.env import ConfigError

_Count = Annotated[int, Field(ge=1, le=10**9, strict=True)]


def _whole(given: Any) -> Any:
    """A large count may be written as 1e6, which JSON reads as a float."""
    return int(given) if isinstance(given, float) and given.is_integer() else given


_Tokens = Annotated[int, Field(ge=1, le=10**15, strict=True), BeforeValidator(_whole)]


def _as_written(given: Any) -> Decimal:
    """A JSON number as the decimal that was typed, so that 0.1 is exactly a tenth."""
    if isinstance(given, bool) or not isinstance(given, int | float):
        raise ValueError("expected a number of US dollars, such as 2.5, without quotes or a sign")
    return Decimal(str(given))


Dollars = Annotated[Decimal, Field(ge=0, le=10**9), BeforeValidator(_as_written)]
_Cost = Annotated[Decimal, Field(gt=0, le=10**9), BeforeValidator(_as_written)]

_BUDGETS = (
    *("max_tokens_per_day", "max_tokens_per_month"),
    *("max_cost_usd_per_day", "max_cost_usd_per_month"),
)


class GraphLimits(project.StrictSection):
    max_running: _Count | None = None


class GroupLimits(GraphLimits):
    max_pending: _Count | None = None
    max_tokens_per_day: _Tokens | None = None
    max_tokens_per_month: _Tokens | None = None
    max_cost_usd_per_day: _Cost | None = None
    max_cost_usd_per_month: _Cost | None = None

    @property
    def has_budget(self) -> bool:
        return any(getattr(self, name) for name in _BUDGETS)


class RunLimits(project.StrictSection):
    max_depth: Annotated[int, Field(ge=1, le=100, strict=True)] = 20
    max_tokens: _Tokens | None = None
    """Input and output together, over all of a run's attempts."""
    max_cost_usd: _Cost | None = None


class Limits(project.StrictSection):
    """`group` and `graph` hold for each one. `groups` and `graphs` make exceptions, by name."""

    group: GroupLimits = GroupLimits()
    graph: GraphLimits = GraphLimits()
    groups: dict[str, GroupLimits] = {}
    graphs: dict[str, GraphLimits] = {}
    run: RunLimits = RunLimits()

    def running_in_graph(self, graph: str) -> int | None:
        return _limit("max_running", self.graphs.get(graph), self.graph)

    def running_in_group(self, group: str) -> int | None:
        return _limit("max_running", self.groups.get(group), self.group)

    def pending_in_group(self, group: str) -> int | None:
        return _limit("max_pending", self.groups.get(group), self.group)

    def budgets_of_group(self, group: str) -> dict[str, int | Decimal]:
        """The budgets that hold for a group, by the name of their setting."""
        own = self.groups.get(group)
        return {name: most for name in _BUDGETS if (most := _limit(name, own, self.group))}

    @property
    def bound_running(self) -> bool:
        every = (self.group, self.graph, *self.groups.values(), *self.graphs.values())
        return any(each.max_running for each in every)


def _limit(name: str, own: GraphLimits | None, general: GraphLimits) -> int | None:
    """An exception that says null lifts the limit. One that says nothing leaves it."""
    return getattr(own if own and name in own.model_fields_set else general, name)


@cache
def config() -> Limits:
    current = project.current()
    limits = current.section("limits", Limits)
    if unknown := limits.graphs.keys() - current.graphs.keys():
        raise ConfigError(f"{current.path}: limits.graphs: there is no graph {min(unknown)!r}")
    return limits
