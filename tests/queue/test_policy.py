"""The policy on random queues, and the `limits` section."""

import random
from collections import Counter
from itertools import count

import pytest
from pydantic import ValidationError

from runs.queue.limits import Limits
from runs.queue.policy import PRIORITIES, Conditions, Lane, Slots
from runs.queue.turns import PATIENCE, Rotation, Waiting


def backlog(rng, priorities):
    lanes = [
        Lane(rng.choice("xy"), False, 0, rng.choice(priorities), rng.choice("abcdef"))
        for _ in range(400)
    ]
    return [Waiting(lane, due) for due, lane in enumerate(lanes)]


def starts(rng, waiting):
    """Each start, with what was waiting just before it, as a few slots at a time come free."""
    rotation, left, clock = Rotation(), list(waiting), count(1000)
    while left:
        for run in rotation.choose(
            left, Conditions(Limits()), Slots(rng.randint(1, 8)), next(clock)
        ):
            yield run, list(left)
            left.remove(run)


@pytest.mark.parametrize("seed", range(5))
def test_no_group_has_two_turns_while_another_waits(seed):
    rng, turns = random.Random(seed), Counter()
    for run, waiting in starts(rng, backlog(rng, [0])):
        assert turns[run.lane.group] == min(turns[each.lane.group] for each in waiting)
        assert run == next(each for each in waiting if each.lane.group == run.lane.group)
        turns[run.lane.group] += 1


@pytest.mark.parametrize("seed", range(5))
def test_no_priority_waits_past_the_stated_bound(seed):
    rng, passed = random.Random(seed), Counter()
    for run, waiting in starts(rng, backlog(rng, [-5] * 20 + list(PRIORITIES))):
        passed.update({each.lane.priority for each in waiting})
        del passed[run.lane.priority]
        assert max(passed.values(), default=0) <= PATIENCE + len(PRIORITIES) - 1


@pytest.mark.parametrize(
    "lanes",
    [
        [("work", 0, "c"), ("capped", 0, "a"), ("capped", 0, "b")],
        [("work", 0, "b"), ("capped", 0, "a"), ("capped", 0, "b")],
        [("work", 0, "c"), ("capped", 0, "a"), ("capped", 3, "b")],
        [("work", 3, "c"), ("work", 0, "one"), ("work", 3, "one")],
    ],
)
def test_nobody_starves_for_room_that_is_free_only_now_and_then(lanes):
    limits = Limits(graphs={"capped": {"max_running": 1}}, groups={"one": {"max_running": 1}})
    waiting = [Waiting(Lane(graph, False, 0, *rest), 1) for graph, *rest in lanes]
    rotation, started = Rotation(), set()
    for slot in range(300):
        conditions = Conditions(limits)
        conditions.graphs["capped"].running = conditions.groups["one"].running = bool(slot % 3)
        started.update(rotation.choose(waiting, conditions, Slots(1), 100 + slot))

    assert started == set(waiting)


def test_an_exception_changes_only_what_it_names():
    groups = {"big": {"max_running": 9}, "free": {"max_pending": None}}
    limits = Limits(group={"max_running": 2, "max_pending": 5}, groups=groups)

    found = [(limits.running_in_group(g), limits.pending_in_group(g)) for g in (*groups, "other")]
    assert found == [(9, 5), (2, None), (2, 5)]


@pytest.mark.parametrize(
    "section",
    [{"group": {"max_running": bad}} for bad in (0, -1, True, "3", 1.5)]
    + [{"graph": {"max_pending": 1}}, {"grup": {}}, {"run": {"max_depth": 0}}],
)
def test_a_limit_that_would_not_work_is_refused(section):
    with pytest.raises(ValidationError):
        Limits.model_validate(section)
