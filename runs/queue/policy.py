"""The rules for which runs may start and in what order. The claim and the admin both use them.

Nothing here touches the database. docs/queue.md gives the same rules in words.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from runs.queue.limits import Limits

PRIORITIES = range(-5, 6)
PATIENCE = 20
"""How many slots a worker gives to higher priorities before a waiting lower one gets the next."""

_RING = 2**64
_REMEMBERED_GROUPS = 1000


class Lane(NamedTuple):
    """Runs that the rules cannot tell apart. Within a lane, the one that was due first starts."""

    graph: str
    suspect: bool
    awaited: bool
    priority: int
    group: str


class Waiting(NamedTuple):
    """A run that is due, and next on a thread where nothing is running."""

    lane: Lane
    place: int
    """Where its group stands in the ring."""
    due: float
    lone: bool = False
    """It is among the oldest of its priority, and nothing waits behind it."""


@dataclass
class Usage:
    """The running runs of a graph, a group or a worker."""

    running: int = 0
    waiting: int = 0
    """Those that wait for another run."""
    awaited: int = 0
    """Those for which another run waits."""

    def room(self, most: int, awaited: bool) -> int:
        """How many more may start. A waiting run lends its room, but only to awaited runs."""
        lent = self.waiting if awaited else min(self.waiting, self.awaited)
        return most - self.running + lent

    def add(self, running: int, waiting: int, awaited: int) -> None:
        self.running += running
        self.waiting += waiting
        self.awaited += awaited


class Hindrance(Enum):
    GRAPH_PAUSED = "Staff have paused the graph {graph}."
    GROUP_PAUSED = "Staff have paused the group {group}."
    GRAPH_FULL = "The graph {graph} is at its limit of running runs."
    GROUP_FULL = "The group {group} is at its limit of running runs."


@dataclass
class Conditions:
    """What holds runs back on every worker."""

    limits: Limits
    paused_graphs: set[str] = field(default_factory=set)
    paused_groups: set[str] = field(default_factory=set)
    graphs: defaultdict[str, Usage] = field(default_factory=lambda: defaultdict(Usage))
    groups: defaultdict[str, Usage] = field(default_factory=lambda: defaultdict(Usage))

    def hindrance(self, lane: Lane) -> Hindrance | None:
        return self.of_graph(lane.graph, lane.awaited) or self.of_group(lane.group, lane.awaited)

    def of_graph(self, graph: str, awaited: bool = False) -> Hindrance | None:
        if graph in self.paused_graphs:
            return Hindrance.GRAPH_PAUSED
        most = self.limits.running_in_graph(graph)
        return Hindrance.GRAPH_FULL if most and self.graphs[graph].room(most, awaited) < 1 else None

    def of_group(self, group: str, awaited: bool = False) -> Hindrance | None:
        if group in self.paused_groups and not awaited:  # Runs under way may finish.
            return Hindrance.GROUP_PAUSED
        most = self.limits.running_in_group(group)
        return Hindrance.GROUP_FULL if most and self.groups[group].room(most, awaited) < 1 else None

    def start(self, lane: Lane) -> None:
        self.graphs[lane.graph].add(1, 0, lane.awaited)
        self.groups[lane.group].add(1, 0, lane.awaited)

    def start_many(self, lane: Lane, runs: int) -> int:
        """Start as many of a lane's runs as may run at once, and count them."""
        if not self.limits.running_in_graph(lane.graph) and not self.limits.running_in_group(
            lane.group
        ):
            return 0 if self.hindrance(lane) else runs
        for started in range(runs):
            if self.hindrance(lane):
                return started
            self.start(lane)
        return runs


@dataclass
class Rotation:
    """One worker's memory of whose turn it is. Losing it costs at most one round."""

    served: dict[int, int] = field(default_factory=lambda: dict.fromkeys(PRIORITIES, 0))
    """For each priority, the place of the group that had the last slot."""
    passed_over: Counter[int] = field(default_factory=Counter)
    last_slot: dict[int, float] = field(default_factory=dict)
    """When the groups at these places last had a slot, the latest last."""

    def copy(self) -> "Rotation":
        return Rotation(dict(self.served), self.passed_over.copy(), dict(self.last_slot))

    def choose(
        self,
        waiting: Iterable[Waiting],
        conditions: Conditions,
        worker: Usage,
        slots: int,
        now: float,
    ) -> Iterator[Waiting]:
        """The runs to start, in order. It adds each to `conditions` and to `worker`."""
        left, began_after = sorted(waiting, key=_age), dict(self.served)
        turns: Counter[tuple[int, int]] = Counter()

        def turn(run: Waiting) -> tuple[int, int, bool]:
            ahead = (run.place - began_after[run.lane.priority] - 1) % _RING
            return turns[run.lane.priority, run.place], ahead, not run.lane.awaited

        while left := [
            run
            for run in left
            if worker.room(slots, run.lane.awaited) > 0 and not conditions.hindrance(run.lane)
        ]:
            priority = self._next_priority({run.lane.priority for run in left})
            equals = [run for run in left if run.lane.priority == priority]
            # Turns are for groups with a backlog. Single runs keep the order in which they came.
            run = equals[0]
            if not run.lone or self.last_slot.get(run.place, 0) > run.due:
                run = min(equals, key=turn)
            left.remove(run)
            conditions.start(run.lane)
            worker.add(1, 0, run.lane.awaited)
            turns[priority, run.place] += 1
            self._note_slot(run, now)
            yield run

    def _note_slot(self, run: Waiting, now: float) -> None:
        self.served[run.lane.priority] = run.place
        self.last_slot.pop(run.place, None)
        self.last_slot[run.place] = now
        if len(self.last_slot) > _REMEMBERED_GROUPS:
            del self.last_slot[next(iter(self.last_slot))]

    def _next_priority(self, waiting: set[int]) -> int:
        passed = self.passed_over
        overdue = [priority for priority in sorted(waiting) if passed[priority] >= PATIENCE]
        chosen = max(overdue, key=passed.__getitem__) if overdue else min(waiting)
        self.passed_over = Counter({other: passed[other] + 1 for other in waiting - {chosen}})
        return chosen


def _age(run: Waiting) -> float:
    return run.due
