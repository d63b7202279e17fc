import asyncio
import json
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypedDict
from uuid import uuid4

import pytest
from django.db import OperationalError, transaction
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import MessagesState
from langgraph.types import Command, interrupt

from agentserver import db
from agentserver.background import eventloop
from agentserver.graphs.secrets import is_secret
from tests.checkpoints.graphs import (
    ECHO,
    EVERYTHING,
    chain,
    heard,
    new_thread,
    put,
    rows_of,
    run_saver,
    say,
    thread_of,
)
from tests.harness import eventually
from threads.checkpoints import api
from threads.checkpoints.run_saver import RunSaver
from threads.checkpoints.saver import Saver


class Box(TypedDict, total=False):
    value: object
    other: object


@dataclass
class Point:
    x: int


def values_at(config):
    return Saver().get(config)["channel_values"]


@pytest.fixture
def fence(sql):
    sql.execute("CREATE TABLE IF NOT EXISTS test_lease (run uuid PRIMARY KEY, attempt int)")
    run_id = uuid4()
    sql.execute("INSERT INTO test_lease VALUES (%s, 1)", [run_id])
    statement = "SELECT 1 FROM test_lease WHERE run = %(fence_run)s AND attempt = 1 FOR SHARE"
    return api.Fence(run_id, statement, {"fence_run": run_id})


@pytest.fixture
def statements(monkeypatch):
    sent, execute = [], db.execute

    def recording(statement, parameters, **options):
        sent.append(parameters)
        return execute(statement, parameters, **options)

    monkeypatch.setattr(db, "execute", recording)
    return sent


def wait_for_a_blocked_write(sql):
    query = "SELECT 1 FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))"
    eventually(lambda: sql.execute(query).fetchone())


def test_a_write_that_races_a_takeover_waits_for_it_and_is_refused(sql, fence):
    config, saver = new_thread(), api.for_run(fence)
    first = put(saver, config, value=["a" * 200])
    before = rows_of(sql, config)
    with ThreadPoolExecutor() as pool:
        with sql.transaction():
            sql.execute("UPDATE test_lease SET attempt = 2 WHERE run = %s", [fence.run_id])
            late = pool.submit(put, saver, first, value=["b" * 200])
            wait_for_a_blocked_write(sql)
        assert isinstance(late.exception(), api.LeaseLost)
    with pytest.raises(api.LeaseLost):
        saver.put_writes(first, [("value", 1)], "task")
    assert rows_of(sql, config) == before


def test_writes_that_queue_up_share_the_next_statement_in_order(sql, fence, statements):
    saver = api.for_run(fence)
    config = put(saver, new_thread(), value=1)

    async def write():
        with sql.transaction():
            sql.execute("SELECT FROM test_lease WHERE run = %s FOR UPDATE", [fence.run_id])
            first = asyncio.create_task(saver.aput_writes(config, [("value", 0)], "a"))
            await asyncio.to_thread(wait_for_a_blocked_write, sql)
            both = [[("value", n), ("__error__", n)] for n in range(1, 20)]
            rest = [asyncio.create_task(saver.aput_writes(config, each, "b")) for each in both]
            await asyncio.sleep(0)
        await asyncio.gather(first, *rest)

    asyncio.run(write())
    assert len(statements) == 3
    expected = [("a", "value", 0), ("b", "__error__", 19), ("b", "value", 1)]
    assert saver.get_tuple(config).pending_writes == expected


def test_a_turn_reads_once_and_sends_no_earlier_message_again(statements):
    config = new_thread()
    for turn in range(5):
        statements.clear()
        say(config, f"{turn}" * 500)
    reads = [each for each in statements if "items" not in each]
    assert len(reads) == 1
    assert len(statements) <= 6
    sent = [item for each in statements for item in json.loads(each.get("items", "[]"))]
    assert len([item for item in sent if "refs" not in item]) == 2  # The question and the answer.


def test_a_statement_whose_answer_was_lost_is_repeated_without_a_trace(sql, monkeypatch):
    calm, troubled, execute, calls = new_thread(), new_thread(), db.execute, []
    say(calm, "x" * 200)

    def losing_every_other_answer(*arguments, **options):
        calls.append(execute(*arguments, **options))
        if len(calls) % 2:
            raise OperationalError("the connection was lost")
        return calls[-1]

    with monkeypatch.context() as patch:
        patch.setattr(db, "execute", losing_every_other_answer)
        say(troubled, "x" * 200)
    assert rows_of(sql, troubled) == rows_of(sql, calm)
    assert heard(troubled) == heard(calm)


def test_after_rolling_back_a_resume_another_answer_counts():
    def ask(state):
        return {"value": [interrupt("first"), interrupt("second")]}

    def answer(text, run_id=None):
        return chain(Box, ask).compile(run_saver(run_id)).invoke(Command(resume=text), config)

    config, undone = new_thread(), uuid4()
    chain(Box, ask).compile(run_saver()).invoke({}, config)
    assert answer("yes", undone)["__interrupt__"][0].value == "second"
    api.roll_back(thread_of(config), undone)
    state = chain(Box, ask).compile(Saver()).get_state(config)
    assert [each.value for each in state.interrupts] == ["first"]
    answer("no")
    assert answer("really")["value"] == ["no", "really"]


def test_deleting_an_earlier_run_leaves_later_delta_state_whole():
    config, runs = new_thread(), [uuid4() for _ in range(3)]
    for turn, run_id in enumerate(runs):
        given = {"action": "add", "turn": turn}
        result = EVERYTHING.compile(run_saver(run_id)).invoke(given, config)
    Saver().delete_for_runs([str(runs[1])])
    assert EVERYTHING.compile(Saver()).get_state(config).values == result


@pytest.mark.parametrize("make_saver", [Saver, run_saver])
def test_concurrent_forks_that_add_the_same_items_in_opposite_orders_all_land(make_saver):
    root, start = put(Saver(), new_thread(), value=[]), threading.Barrier(4)
    elements = [f"{n:0100}" for n in range(300)]

    def fork(number):
        ordered = elements[:: 1 if number % 2 else -1]
        values = dict.fromkeys(["value", "other"][:: 1 if number % 2 else -1], ordered)
        start.wait()
        return values_at(put(make_saver(), root, **values)) == values

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(fork, range(12)))


def test_a_fork_made_inside_a_transaction_is_part_of_it():
    config = new_thread()
    say(config, "a" * 200)
    earlier = Saver().get_tuple(config).config
    say(config, "b" * 200)
    draft, update = api.DraftSaver(Saver()), {"messages": [("user", "c" * 200)]}
    eventloop.call(ECHO.compile(draft).aupdate_state(earlier, update))
    drafted = eventloop.call(ECHO.compile(draft).aget_state(config))
    assert heard(config)[2:] == ["b" * 200] * 2
    with transaction.atomic():
        draft.commit()
        state = ECHO.compile(Saver()).get_state(config)
        assert state == drafted
        assert [each.content for each in state.values["messages"][2:]] == ["c" * 200]
        transaction.set_rollback(True)
    assert heard(config)[2:] == ["b" * 200] * 2


def test_an_element_edited_in_place_is_stored_anew():
    saver, records = run_saver(), [{"text": "a" * 200}, {"text": "b" * 200}]
    first = put(saver, new_thread(), value=records)
    records[0]["text"] = "edited"
    assert values_at(put(saver, first, value=records)) == {"value": records}
    assert values_at(first)["value"][0] == {"text": "a" * 200}


def test_a_subgraph_invoked_synchronously_on_the_loop_does_not_deadlock():
    async def outer(state):
        return ECHO.compile().invoke(state)

    config, graph = new_thread(), chain(MessagesState, outer).compile(run_saver())
    eventloop.spawn(graph.ainvoke({"messages": [("user", "hi")]}, config)).result(60)
    assert heard(config) == ["hi", "hi"]


@pytest.mark.parametrize(
    "value",
    ["a\0b", b"\xc1\0", ["\0" * 200, ""], [], None, {"\0": [math.inf]}, [0.5] * 1000, [[], [None]]],
    ids=range(8),
)
def test_any_value_comes_back_as_it_was(value):
    assert values_at(put(run_saver(), new_thread(), value=value)) == {"value": value}


def test_nul_nan_and_lone_surrogates_fail_no_run():
    def odd(state):
        return {"value": math.nan, "other": ["\ud800" * 40, {"\udfff": "\0"}]}

    config = new_thread() | {"metadata": {"n\0": "a\ud800", "nan": math.nan}}
    graph = chain(Box, odd).compile(run_saver())
    graph.invoke({"value": "\ud800\0"}, config)
    (state,) = graph.get_state_history(config, filter={"n\0": "a\ud800"}, limit=1)
    assert math.isnan(state.values["value"])
    assert len(state.values["other"]) == 2
    assert state.metadata["nan"] is None


def test_secrets_and_the_user_stay_out_of_metadata():
    config = new_thread()
    hidden = {"api_key": "s3cret", "x-token": "s3cret", "langgraph_auth_user_id": "s3cret"}
    config["configurable"] |= {**hidden, "max_tokens": 5}
    say(config | {"metadata": {"ticket_key": "T-1", "api_key": "s3cret"}}, "hi")
    for found in Saver().list(config):
        assert "s3cret" not in found.metadata.values()
        assert (found.metadata["max_tokens"], found.metadata["ticket_key"]) == (5, "T-1")


def test_which_names_mark_a_secret():
    secret = "OPENAI_API_KEY apiKey apikey x-auth-scheme Authorization db_password accessToken"
    secret += " client_secret cookie githubtoken oauth2 credentials access_tokens APIKey"
    plain = "max_tokens maxTokens author keyword monkey model tokenizer user_id secretary"
    assert [name for name in f"{secret} {plain}".split() if is_secret(name)] == secret.split()


def test_a_copy_with_an_allow_list_reads_more_and_is_still_fenced(sql, fence):
    strict = RunSaver(fence, JsonPlusSerializer(allowed_msgpack_modules=None))
    allowing = strict.with_allowlist([(Point.__module__, "Point")])
    config = put(allowing, new_thread(), value=[Point(1)])
    assert strict.get(config)["channel_values"] == {"value": [{"x": 1}]}
    assert allowing.serde is not strict.serde
    sql.execute("DELETE FROM test_lease WHERE run = %s", [fence.run_id])
    with pytest.raises(api.LeaseLost):
        put(allowing, config, value=1)


def test_a_dict_shaped_like_a_constructor_stays_a_dict():
    shaped = {"lc": 2, "type": "constructor", "id": ["collections", "Counter"], "args": ["a"]}
    assert values_at(put(run_saver(), new_thread(), value=shaped)) == {"value": shaped}


def test_pruning_removes_what_only_the_history_held(sql):
    saver = run_saver()
    first = put(saver, new_thread(), value=["gone" * 50, "kept" * 50])
    last = put(saver, first, value=["kept" * 50, "new" * 50])
    api.keep_latest(thread_of(last))
    assert rows_of(sql, last) == [1, 2, 0]
    assert values_at(last) == {"value": ["kept" * 50, "new" * 50]}
    api.delete_threads([thread_of(last)])
    assert rows_of(sql, last) == [0, 0, 0]
