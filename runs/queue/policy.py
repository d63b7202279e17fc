"""The rules for which runs may start. The claim and the admin both use them.

Nothing here touches the database. docs/queue.md gives the same rules in words.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple

from runs.queue.limits import Limits

PRIORITIES = range(-5, 6)


class Line(NamedTuple):
    """The lanes that differ only in their group."""

    graph: str
    suspect: bool
    depth: int
    priority: int


class Lane(NamedTuple):
    """Runs that the rules cannot tell apart. Within a lane, the one that was due first starts."""

    graph: str
    suspect: bool
    depth: int
    """How many runs wait for it in a chain, which is 0 for an ordinary run."""
    priority: int
    group: str

    @property
    def line(self) -> Line:
        return Line(*self[:-1])


@dataclass
class Usage:
    """The running runs of a graph, a group or a worker."""

    running: int = 0
    waiting: int = 0
    """Those that wait for another run."""
    at_depth: Counter[int] = field(default_factory=Counter)

    def room(self, most: int, depth: int) -> int:
        """How many more may start.

        A waiting run leaves its room to runs of other depths. The deepest never wait, so there is
        no deadlock. It keeps its room at its own depth, which bounds how many runs can be waiting.
        """
        return most - max(self.running - self.waiting, self.at_depth[depth])

    def add(self, depth: int, running: int = 1, waiting: int = 0) -> None:
        self.running += running
        self.waiting += waiting
        self.at_depth[depth] += running


@dataclass
class Slots:
    """One worker's room."""

    most: int
    usage: Usage = field(default_factory=Usage)
    waiting_groups: set[str] = field(default_factory=set)

    def has_room(self, depth: int, group: str | None = None) -> bool:
        """A group's waiting runs must not keep out other groups, so those get as many again."""
        used = self.usage
        if depth or group in self.waiting_groups:
            return used.room(self.most, depth) > 0
        return used.running - used.waiting < self.most and used.at_depth[0] < 2 * self.most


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
        return self.of_graph(lane.graph, lane.depth) or self.of_group(lane.group, lane.depth)

    def of_graph(self, graph: str, depth: int = 0) -> Hindrance | None:
        if graph in self.paused_graphs:
            return Hindrance.GRAPH_PAUSED
        most = self.limits.running_in_graph(graph)
        return Hindrance.GRAPH_FULL if most and self.graphs[graph].room(most, depth) < 1 else None

    def of_group(self, group: str, depth: int = 0) -> Hindrance | None:
        if group in self.paused_groups and not depth:  # Runs under way may finish.
            return Hindrance.GROUP_PAUSED
        most = self.limits.running_in_group(group)
        return Hindrance.GROUP_FULL if most and self.groups[group].room(most, depth) < 1 else None

    def limits_on(self, lane: Lane) -> list[str]:
        """Names for the limits under which the lane's runs compete with others."""
        of_graph = [f"graph {lane.graph}"] if self.limits.running_in_graph(lane.graph) else []
        of_group = [f"group {lane.group}"] if self.limits.running_in_group(lane.group) else []
        return of_graph + of_group

    def start(self, lane: Lane) -> None:
        self.graphs[lane.graph].add(lane.depth)
        self.groups[lane.group].add(lane.depth)

    def reserve(self, lane: Lane) -> None:
        """Keep room for a run that another process is to start."""
        if not self.hindrance(lane):
            self.graphs[lane.graph].at_depth[lane.depth] += 1
            self.groups[lane.group].at_depth[lane.depth] += 1

    def start_many(self, lane: Lane, runs: int) -> int:
        """Start as many of a lane's runs as may run at once, and count them."""
        if not self.limits_on(lane):
            return 0 if self.hindrance(lane) else runs
        for started in range(runs):
            if self.hindrance(lane):
                return started
            self.start(lane)
        return runs
