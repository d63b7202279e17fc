"""The order in which a worker starts the runs that the policy allows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from runs.queue.policy import Conditions, Lane, Line, Slots

PATIENCE = 20
"""How many times a waiting priority is passed over before it gets the next slot."""

_REMEMBERED = 2000
_WORKER = ""


class Waiting(NamedTuple):
    """A run that is due, and next on a thread where nothing is running."""

    lane: Lane
    due: float
    step: int = 0
    """How far round its line's ring its group is, from 1. With 0, it was found by its age."""
    place: int = 0
    """Where its group stands in the ring."""
    lone: bool = False
    """It is among the oldest of its priority, and nothing waits behind it."""


@dataclass
class Rotation:
    """One worker's memory of whose turn it is. Losing it costs at most one round.

    Runs compete for the worker's slots, and also for the room under each limit. Each such contest
    keeps turns of its own, or a group could lose one of them every time by winning another.
    """

    served: dict[Line, int] = field(default_factory=dict)
    """For each line, the place in the ring up to which it has been served."""
    last_turn: dict[tuple[str, str], float] = field(default_factory=dict)
    """By contest and group."""
    passed_over: dict[tuple[str, int], int] = field(default_factory=dict)
    """By contest and priority."""

    def copy(self) -> "Rotation":
        return Rotation(dict(self.served), dict(self.last_turn), dict(self.passed_over))

    def choose(
        self, waiting: Iterable[Waiting], conditions: Conditions, slots: Slots, now: float
    ) -> Iterator[Waiting]:
        """The runs to start, in order. It adds each to `conditions` and to `slots`."""
        left = sorted(waiting, key=lambda run: run.due)
        contests = {lane: [_WORKER, *conditions.limits_on(lane)] for lane, *_ in left}

        def rivals(contest: str) -> list[Waiting]:
            return [run for run in left if contest in contests[run.lane]]

        while True:
            open_lanes = {
                lane
                for lane in contests
                if slots.has_room(lane.depth, lane.group) and not conditions.hindrance(lane)
            }
            if not (left := [run for run in left if run.lane in open_lanes]):
                return
            run = self._winner(_WORKER, left, min(run.lane.priority for run in left))
            for contest in contests[run.lane][1:]:
                run = self._winner(contest, rivals(contest), run.lane.priority)
            now += 1e-6  # So that the turns of one claim keep their order.
            for contest in contests[run.lane]:
                self._note_turn(contest, run.lane, rivals(contest), now)
            if run.step:
                self.served[run.lane.line] = run.place
            left.remove(run)
            conditions.start(run.lane)
            slots.usage.add(run.lane.depth)
            yield run

    def note_start(self, group: str, now: float) -> None:
        """Count as a group's turn a run that started with no rival."""
        _remember(self.last_turn, (_WORKER, group), now)

    def _winner(self, contest: str, runs: list[Waiting], priority: int) -> Waiting:
        """Whose turn it is among runs sorted by age, at `priority` unless another is overdue."""
        waiting = sorted({run.lane.priority for run in runs})
        longest = max(waiting, key=lambda each: self.passed_over.get((contest, each), 0))
        if self.passed_over.get((contest, longest), 0) >= PATIENCE:
            priority = longest
        equals = [run for run in runs if run.lane.priority == priority]

        def last_turn(run: Waiting) -> float:
            return self.last_turn.get((contest, run.lane.group), 0)

        # Turns are for groups with a backlog. Single runs keep the order in which they came.
        if equals[0].lone and last_turn(equals[0]) < equals[0].due:
            return equals[0]
        group = min(equals, key=lambda run: (last_turn(run), not run.step, run.step)).lane.group
        return max(
            (run for run in equals if run.lane.group == group), key=lambda run: run.lane.depth
        )

    def _note_turn(self, contest: str, lane: Lane, rivals: list[Waiting], now: float) -> None:
        _remember(self.last_turn, (contest, lane.group), now)
        self.passed_over.pop((contest, lane.priority), None)
        for priority in {run.lane.priority for run in rivals} - {lane.priority}:
            key = contest, priority
            _remember(self.passed_over, key, self.passed_over.get(key, 0) + 1)


def _remember(memory: dict[Any, Any], key: Any, value: Any) -> None:
    """Store a value, and forget the one that was stored longest ago if there are too many."""
    memory.pop(key, None)
    memory[key] = value
    if len(memory) > _REMEMBERED:
        del memory[next(iter(memory))]
