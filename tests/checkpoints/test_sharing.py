"""A thread stores each thing once, for just as long as something refers to it."""

import asyncio
import operator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from typing import Annotated
from uuid import UUID, uuid4
from zlib import crc32

import psycopg
import pytest
from django.db import transaction
from langchain_core.messages import AIMessage
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.types import Command, Send, interrupt
from pydantic import BaseModel

from tests.checkpoints.first_format import FirstFormatSaver
from tests.checkpoints.graphs import (
    ECHO,
    chain,
    echo,
    heard,
    new_thread,
    prose,
    put,
    rows_of,
    run_saver,
    say,
    thread_of,
)
from tests.harness import eventually
from threads.checkpoints import api, items, messages, packing, recent
from threads.checkpoints.saver import Saver


class Wide(MessagesState):
    files: Annotated[dict, operator.or_]
    document: dict
    report: str


class Typed(BaseModel):
    messages: Annotated[list, add_messages]


def text(length=500):
    return prose(uuid4().int, length)


def reply(state):
    return {"messages": [AIMessage(text())]}


def last_only(state):
    return {
        "messages": chain(MessagesState, reply, ("again", reply))
        .compile()
        .invoke(state)["messages"][-1:]
    }


def around(node, state=Wide):
    return StateGraph(state).add_node("inner", node).add_edge(START, "inner")


def grow_document(state):
    return {
        "document": {
            "a": {"log": [*state.get("document", {"a": {"log": []}})["a"]["log"], text(2000)]}
        }
    }


SHAPES = {
    "a subgraph": around(around(reply).compile()),
    "a subgraph whose other messages are dropped": around(last_only),
    "a dict that gains a file": around(lambda _: {"files": {text(10): text(5000)}}),
    "a list inside dicts, returned whole": around(grow_document),
    "a text that grows": around(lambda state: {"report": state["report"] + text(5000)}),
    "a Send of the whole state": StateGraph(Wide)
    .add_node(reply)
    .add_conditional_edges(START, lambda state: [Send("reply", {"state": state})]),
    "a subgraph with a pydantic state": around(around(reply, Typed).compile(), Typed),
}


def stored_bytes(config):
    return api.storage(thread_of(config))["total_bytes"]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_turn_takes_no_more_space_on_a_long_thread(shape):
    config, sizes = new_thread(), []
    graph = SHAPES[shape].compile(run_saver())
    for earlier in (30, 200):
        filler = {"messages": [AIMessage(text()) for _ in range(earlier)]}
        if "pydantic" not in shape:
            filler |= {
                "files": {text(10): text() for _ in range(earlier)},
                "report": text(earlier * 1000),
            }
            filler |= {"document": {"a": {"log": [text() for _ in range(earlier)]}}}
        graph.invoke(filler, config)
        before = stored_bytes(config)
        for _ in range(5):
            SHAPES[shape].compile(run_saver()).invoke({"messages": [text()]}, config)
        sizes.append(stored_bytes(config) - before)
    assert sizes[1] < 1.5 * sizes[0] + 50_000  # Where a long value is cut is a matter of chance.


# Outside a run, a checkpoint and a write are stored side by side, and neither sees the other.
@pytest.mark.parametrize(("make_saver", "copies"), [(run_saver, 1), (Saver, 2)])
def test_a_large_input_is_shared_through_writes_and_subgraphs(make_saver, copies):
    config = new_thread()
    around(around(reply).compile()).compile(make_saver()).invoke(
        {"messages": [("user", text(1_000_000))]}, config, durability="sync"
    )
    assert 1_000_000 < stored_bytes(config) < copies * 1_150_000


@dataclass
class Point:
    x: int


@pytest.mark.parametrize(
    "value",
    [
        {"z": prose(1, 400), "a": [Point(1)], "m": {"deep": {"er": [Point(2), None]}, "": b"\xc1"}},
        {str(-n): n for n in range(500)},
        {n: prose(n, 200) for n in range(30)},
        [Send("node", {"messages": [AIMessage("hi")]}), Send("node", 1)],
        b"\xc1" * 100_000,
        {"lines": [prose(n, 60) for n in range(1000)]},
        [{"same": "x" * 200}] * 700,
    ],
    ids=range(7),
)
def test_a_split_value_comes_back_as_it_was(value):
    config = put(run_saver(), new_thread(), value=value)
    Saver().put_writes(config, [("value", value)], "task")
    found = Saver().get_tuple(config)
    assert repr(found.checkpoint["channel_values"]["value"]) == repr(value)
    assert repr(found.pending_writes) == repr([("task", "value", value)])


def test_pruning_drops_finished_subgraph_calls_and_keeps_the_one_that_waits(sql):
    def ask(state):
        return {"messages": [AIMessage(interrupt("sure?"))]}

    def namespaces():
        return {each.config["configurable"]["checkpoint_ns"] for each in Saver().list(config)}

    config = new_thread()
    graph = around(around(chain(MessagesState, reply, ask).compile()).compile()).compile(
        run_saver()
    )
    for given in ({"messages": ["one"]}, Command(resume="yes"), {"messages": ["two"]}):
        waiting = graph.invoke(given, config)
    assert len(namespaces()) == 5
    api.keep_latest(thread_of(config))
    assert len(namespaces()) == 3
    said = graph.invoke(Command(resume="no"), config)["messages"]
    assert (said[:4], len(said)) == (waiting["messages"], 6)
    api.keep_latest(thread_of(config))
    assert namespaces() == {""}


def test_an_item_that_only_a_write_holds_goes_with_that_write(sql):
    config, run_id = put(run_saver(), new_thread(), value=[text()]), uuid4()
    before = rows_of(sql, config)
    run_saver(run_id).put_writes(config, [("value", [text() for _ in range(50)])], "task")
    api.roll_back(thread_of(config), uuid4())
    assert len(Saver().get_tuple(config).pending_writes[0][2]) == 50
    api.roll_back(thread_of(config), run_id)
    assert rows_of(sql, config) == before


def test_a_writer_whose_items_were_deleted_stores_them_again():
    saver, elements = run_saver(), [text() for _ in range(50)]
    first = put(saver, new_thread(), value=elements)
    api.delete_threads([thread_of(first)])
    second = put(saver, first, value=[*elements, "more"])
    assert Saver().get(second)["channel_values"] == {"value": [*elements, "more"]}


def test_what_a_process_remembers_never_hides_a_change():
    config, run_id = new_thread(), uuid4()
    said = [text() for _ in range(10)]
    ECHO.compile(run_saver()).invoke({"messages": said}, config)
    say(config, "undone" * 50, run_saver(run_id))
    for message in ECHO.compile(Saver()).get_state(config).values["messages"]:
        message.content = "edited in place"
    api.roll_back(thread_of(config), run_id)
    say(config, "kept" * 50, Saver())
    assert heard(config) == [*said, said[-1], "kept" * 50, "kept" * 50]


@pytest.mark.parametrize(
    "edit",
    [
        lambda message: setattr(message, "content", "edited"),
        lambda message: setattr(message, "mood", "an extra field"),
        lambda message: message.tool_calls[0]["args"].update(n=True),
        lambda message: message.tool_calls[0]["args"].update(n=1.0),
        lambda message: message.additional_kwargs.update(when=date(2030, 1, 2)),
        lambda message: message.additional_kwargs.update({1: "a key that is no string"}),
    ],
    ids=range(6),
)
def test_a_message_that_is_edited_in_place_is_stored_anew_and_harms_no_other_read(edit):
    def read(config):
        return saver.get(config)["channel_values"]["value"]

    saver, call = run_saver(), {"name": "f", "args": {"n": 1}, "id": "1"}
    first = put(saver, new_thread(), value=[AIMessage(text(), tool_calls=[call])])
    (plainly,), (remembered,) = read(first), read(first)
    assert remembered.__getstate__() == plainly.__getstate__()
    before = repr(remembered)
    edit(plainly)
    edit(remembered)
    second = put(saver, first, value=[remembered])
    assert [repr(read(second)) for _ in range(2)] == [repr([remembered])] * 2
    assert repr(read(first)[0]) == before


def test_what_is_remembered_is_bounded(monkeypatch):
    monkeypatch.setattr(items, "_GENERATION_BYTES", 10_000)
    pool = items.Pool()
    pool.learn({2: b"in use"})
    for number in range(4, 400, 2):
        pool.learn({number: b"%1000d" % number})
        assert pool.number(b"in use") == 2
    assert pool.number(b"%1000d" % 4) is None
    for key in range(3):
        recent.keep(key, dict.fromkeys(range(8), bytes(recent.MOST_BYTES // 20)))
    assert [bool(recent.items(key)) for key in range(3)] == [False, True, True]
    monkeypatch.setattr(messages, "MOST_BYTES", 10_000)
    memo, serialized = messages.Memo(), []
    for letter in "abcdabcd":
        memo.dump(
            AIMessage(letter * 1200, id="1"), lambda message: serialized.append(message) or b"part"
        )
    assert [message.content[0] for message in serialized] == list("abcdcd")


def test_the_first_formats_items_go_once_nothing_needs_them(sql):
    def first_format_items():
        query = "SELECT count(*) FROM checkpoints_item WHERE thread_id = %s"
        return sql.execute(query, [thread_of(config)]).fetchone()[0]

    say(config := new_thread(), "a" * 200, FirstFormatSaver())
    api.keep_latest(thread_of(config))
    assert first_format_items() == 2
    say(config, "b" * 200)
    api.keep_latest(thread_of(config))
    assert first_format_items() == 0
    assert heard(config)[::2] == ["a" * 200, "b" * 200]


@pytest.mark.parametrize(
    ("table", "columns"),
    [
        ("checkpoint", "parent_id, run_id, metadata, body, items, filled, inherited"),
        ("write", "task_id, index, run_id, task_path, channel, data"),
    ],
)
def test_the_first_release_cannot_make_half_a_copy(sql, table, columns):
    say(config := new_thread(), text())
    columns = f"namespace, checkpoint_id, {columns}"
    with pytest.raises(psycopg.errors.CheckViolation):
        sql.execute(
            f"INSERT INTO checkpoints_{table} (thread_id, {columns})"
            f" SELECT 'copy', {columns} FROM checkpoints_{table} WHERE thread_id = %s",
            [thread_of(config)],
        )


def test_a_thread_that_the_first_release_deletes_leaves_no_item(sql):
    say(config := new_thread(), text())
    sql.execute(
        "WITH writes AS (DELETE FROM checkpoints_write WHERE thread_id = %(id)s)"
        " DELETE FROM checkpoints_checkpoint WHERE thread_id = %(id)s",
        {"id": thread_of(config)},
    )
    assert rows_of(sql, config) == [0, 0, 0]


def test_what_stored_rows_were_compressed_with_never_changes():
    assert crc32(packing._COMMON) == 1689992763


@pytest.mark.parametrize("namespace", ["agent:bob", f"agent:{UUID(int=7)}"])
def test_pruning_keeps_a_memory_in_a_namespace_that_the_graph_chose(namespace):
    remembering, thread = chain(MessagesState, echo).compile(), new_thread()

    def ask(state, config):
        own = {**config, "configurable": {**config["configurable"], "checkpoint_ns": namespace}}
        return {"report": len(remembering.invoke({"messages": ["hi"]}, own)["messages"])}

    def turn():
        return chain(Wide, ask).compile(run_saver()).invoke({"messages": []}, thread)["report"]

    assert [turn(), turn()] == [2, 4]
    api.keep_latest(thread_of(thread))
    assert turn() == 6


def test_a_writer_waits_for_a_prune_that_is_deleting_its_items(sql):
    saver, old = run_saver(), [prose(n, 400) for n in range(3)]
    latest = put(saver, put(saver, new_thread(), value=old), value=["z" * 400])
    blocked = "SELECT 1 FROM pg_locks WHERE NOT granted"

    with ThreadPoolExecutor(1) as pool, transaction.atomic():
        api.keep_latest(thread_of(latest))
        writing = pool.submit(put, saver, latest, value=old)
        eventually(lambda: writing.done() or sql.execute(blocked).fetchone())

    assert Saver().get(writing.result())["channel_values"]["value"] == old


def test_an_edit_notices_that_its_checkpoint_was_pruned():
    earlier = put(run_saver(), new_thread(), value=1)
    put(run_saver(), earlier, value=2)
    draft = api.draft()
    asyncio.run(draft.aput(earlier, empty_checkpoint(), {}, {}))
    assert draft.has_its_parents()

    api.keep_latest(thread_of(earlier))
    assert not draft.has_its_parents()
