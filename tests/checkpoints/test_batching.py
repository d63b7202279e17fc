"""Under async durability, a root graph's steps are stored behind it."""

import asyncio
import threading
from uuid import uuid4

import pytest
from langgraph.graph import MessagesState, StateGraph
from langgraph.types import interrupt

from tests.checkpoints.graphs import ECHO, chain, echo, new_thread, thread_of
from tests.harness import eventually
from threads.checkpoints import api, batching, writing
from threads.checkpoints.saver import Saver

HELLO = {"messages": ["hello"]}


@pytest.fixture
def config():
    return new_thread()


@pytest.fixture
def saver(config):
    return api.for_run(api.Fence(uuid4(), "SELECT 1", {}), batch_key=thread_of(config))


@pytest.fixture
def untimed(monkeypatch):
    monkeypatch.setattr(batching.BatchWriter, "time_is_up", lambda writer: None)


@pytest.fixture
def batches(monkeypatch):
    sent, store = [], writing.store

    def recording(changes, *arguments):
        sent.append(changes)
        return store(changes, *arguments)

    monkeypatch.setattr(writing, "store", recording)
    return sent


def stored_steps(config):
    return [each.metadata["step"] for each in Saver().list(config)]


def run(graph, saver, config):
    return asyncio.run(graph.compile(saver).ainvoke(HELLO, config))


def test_a_quick_run_takes_one_statement(untimed, batches, saver, config):
    run(ECHO, saver, config)
    asyncio.run(api.flush(saver))
    assert stored_steps(config) == [1, 0, -1]
    assert len(batches) == 1


def test_a_step_is_stored_while_the_next_node_blocks_the_loop(saver, config):
    async def blocking(state):
        await asyncio.sleep(0.001)  # LangGraph hands a checkpoint over in a task of its own.
        eventually(lambda: stored_steps(config) == [1, 0, -1])
        return {"messages": ["seen"]}

    result = run(chain(MessagesState, echo, blocking), saver, config)
    assert result["messages"][-1].content == "seen"


@pytest.mark.parametrize("read", ["get", "aget"])
def test_a_run_reads_what_it_has_written(untimed, saver, config, read):
    run(ECHO, saver, config)
    found = saver.get(config) if read == "get" else asyncio.run(saver.aget(config))
    assert len(found["channel_values"]["messages"]) == 2


def test_an_interrupt_does_not_wait(untimed, saver, config):
    async def ask(state):
        interrupt("sure?")

    run(chain(MessagesState, ask), saver, config)
    assert [name for _, name, _ in Saver().get_tuple(config).pending_writes] == ["__interrupt__"]


def test_a_subgraph_is_stored_when_its_call_returns(untimed, saver, config):
    async def outer(state):
        await ECHO.compile().ainvoke(state)
        inner = [
            each.metadata["step"]
            for each in Saver().list(config)
            if each.config["configurable"]["checkpoint_ns"]
        ]
        return {"messages": [str(inner)]}

    assert run(chain(MessagesState, outer), saver, config)["messages"][-1].content == "[1, 0, -1]"


def test_a_long_graph_does_not_get_far_ahead(untimed, batches, saver, config):
    nodes = [(f"n{number}", echo) for number in range(3 * batching.MOST_GATHERED)]
    graph = StateGraph(MessagesState).add_sequence(nodes).set_entry_point("n0")
    run(graph, saver, config)
    assert len(stored_steps(config)) >= len(nodes) - batching.MOST_GATHERED


def test_nothing_is_stored_after_a_write_that_nobody_saw_fail(monkeypatch, saver, config):
    failed = []

    def failing(*_):
        monkeypatch.undo()
        failed.append(True)
        raise ValueError("cannot be stored")

    async def after_the_failure(state):
        await asyncio.to_thread(eventually, lambda: failed)

    async def to_the_end():
        try:
            await chain(MessagesState, after_the_failure).compile(saver).ainvoke(HELLO, config)
        finally:
            await api.flush(saver)

    monkeypatch.setattr(writing, "store", failing)
    with pytest.raises(ValueError, match="cannot be stored"):
        asyncio.run(to_the_end())
    assert stored_steps(config) == []


def test_a_lost_lease_shows_at_the_flush(untimed, config):
    saver = api.for_run(api.Fence(uuid4(), "SELECT 1 WHERE false", {}), thread_of(config))
    run(ECHO, saver, config)
    with pytest.raises(api.LeaseLost):
        asyncio.run(api.flush(saver))
    assert stored_steps(config) == []


def test_a_flush_that_is_cancelled_still_waits(monkeypatch, untimed, saver, config):
    release, store = threading.Event(), writing.store

    async def cancel_the_flush():
        flushing = asyncio.create_task(api.flush(saver))
        await asyncio.sleep(0)
        flushing.cancel()
        for _ in range(10):
            await asyncio.sleep(0)
        waited = not flushing.done()
        release.set()
        await asyncio.wait([flushing])
        return waited, flushing.cancelled()

    monkeypatch.setattr(writing, "store", lambda *given: release.wait() and store(*given))
    run(ECHO, saver, config)
    assert asyncio.run(cancel_the_flush()) == (True, True)
    assert stored_steps(config) == [1, 0, -1]
