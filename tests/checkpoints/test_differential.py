"""The same generated history, on our savers and on LangGraph's InMemorySaver."""

import asyncio
from random import Random
from uuid import uuid4

import pytest
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from tests.checkpoints.first_format import FirstFormatSaver
from tests.checkpoints.graphs import EVERYTHING, new_thread, run_saver, thread_of
from threads.checkpoints import api, recent
from threads.checkpoints.saver import Saver

ACTIONS = ["add", "edit", "remove", "shuffle", "document", "fan", "ask", "nest", "recall"]


def view(state):
    tasks = [(task.name, task.result) for task in state.tasks]
    asked = [interrupt.value for interrupt in state.interrupts]
    metadata = state.metadata or {}
    return state.values, state.next, tasks, asked, metadata.get("step"), metadata.get("source")


class Side:
    def __init__(self, reader, writer):
        self.config, self.writer = new_thread(), writer
        self.graph = EVERYTHING.compile(reader)

    def history(self):
        return list(self.graph.get_state_history(self.config))

    def head(self):
        state = self.graph.get_state(self.config, subgraphs=True)
        return view(state), [view(task.state) for task in state.tasks if task.state]

    def step(self, random, turn, may_fork=True):
        kind = random.choice(["run", "run", "run", "update", "fork", "replay", "branch"])
        config, asked = self.config, self.graph.get_state(self.config).interrupts
        said = [HumanMessage(f"turn {turn}", id=f"human-{turn}")]
        given = {"messages": said, "transcript": said, "seldom": [turn], "turn": turn}
        if kind in ("fork", "replay", "branch") and may_fork and (history := self.history()):
            config = random.choice(history).config
        if kind in ("update", "fork"):
            self.graph.update_state(config, given, as_node="finish")
        elif kind == "replay" and config is not self.config and self.graph.get_state(config).next:
            self.run(random, None, config)
        elif asked and config is self.config:
            self.run(random, Command(resume=f"yes {turn}"), config)
        else:
            self.run(random, {**given, "action": random.choice(ACTIONS)}, config)

    def run(self, random, given, config):
        graph = EVERYTHING.compile(self.writer())
        durability = random.choice(["sync", "async", "exit"])
        if random.random() < 0.5:
            graph.invoke(given, config, durability=durability)
        else:
            asyncio.run(graph.ainvoke(given, config, durability=durability))


def sides(use_keys, seed):
    """With odd seeds our side is encrypted. With the last two, it begins in the first format."""
    use_keys("k" * 32 * (seed % 2))
    memory, ours = InMemorySaver(), Side(Saver(), run_saver)
    if seed >= 3:
        ours.graph, ours.writer = EVERYTHING.compile(FirstFormatSaver()), FirstFormatSaver
    return ours, Side(memory, lambda: memory)


def turns(ours):
    yield from range(8)
    ours.graph, ours.writer = EVERYTHING.compile(Saver()), run_saver
    yield from range(8, 16)


@pytest.mark.parametrize("seed", range(5))
def test_histories_agree(use_keys, seed):
    ours, theirs = sides(use_keys, seed)
    for turn in turns(ours):
        for side in (ours, theirs):
            side.step(Random(f"{seed} {turn}"), turn)
        assert ours.head() == theirs.head(), turn
    assert list(map(view, ours.history())) == list(map(view, theirs.history()))


@pytest.mark.parametrize("seed", range(5))
def test_copying_pruning_and_rolling_back_leave_the_state_whole(use_keys, seed):
    ours, theirs = sides(use_keys, seed)
    upkeep = Random(seed)
    for turn in turns(ours):
        for side in (ours, theirs):
            side.step(Random(f"{seed} {turn}"), turn, may_fork=False)
        upkeep.choice([copy, prune, trim, run_and_roll_back])(ours)
        recent._items.clear()  # Or it would stand in for an item that was wrongly deleted.
        assert ours.head()[0][:2] == theirs.head()[0][:2], turn


def copy(side):
    source, side.config = side.config, new_thread()
    api.copy_thread(thread_of(source), thread_of(side.config))
    api.delete_threads([thread_of(source)])


def prune(side):
    api.keep_latest(thread_of(side.config))
    assert len(side.history()) == 1


def trim(side):
    before = list(map(view, side.history()[:6]))
    api.keep_from(thread_of(side.config), lambda ids: ids[-6:][0])
    recent._items.clear()
    assert list(map(view, side.history())) == before


def run_and_roll_back(side):
    run_id, before = uuid4(), (side.head(), api.storage(thread_of(side.config)))
    asked = side.graph.get_state(side.config).interrupts
    given = Command(resume="undone") if asked else {"action": "nest", "turn": 99, "seldom": [99]}
    EVERYTHING.compile(run_saver(run_id)).invoke(given, side.config)
    api.roll_back(thread_of(side.config), run_id)
    assert (side.head(), api.storage(thread_of(side.config))) == before
