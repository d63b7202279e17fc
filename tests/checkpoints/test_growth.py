import asyncio
import operator
from base64 import b64encode
from random import Random
from typing import Annotated, TypedDict
from uuid import uuid4

import pytest

from tests.checkpoints.graphs import ECHO, TABLES, chain, new_thread, run_saver, thread_of
from threads.checkpoints import api


def test_two_hundred_turns_take_about_two_megabytes_and_growth_is_linear(sql):
    def size():
        query = "SELECT sum(pg_total_relation_size(name)) FROM unnest(%s::regclass[]) name"
        return int(sql.execute(query, [list(TABLES)]).fetchone()[0])

    async def converse(turns):
        for _ in range(turns):
            run_id, text = uuid4(), b64encode(random.randbytes(375)).decode()
            metadata = {"run_id": str(run_id), "assistant_id": str(run_id), "graph_id": "echo"}
            graph = ECHO.compile(run_saver(run_id))
            await graph.ainvoke({"messages": [("user", text)]}, config | {"metadata": metadata})
        return size() - empty

    sql.execute(f"TRUNCATE {', '.join(TABLES)}")
    config, random, empty = new_thread(), Random(0), size()
    half, whole = asyncio.run(converse(100)), asyncio.run(converse(100))
    print(f"100 turns: {half} bytes; 200 turns: {whole}")
    assert whole < 2.2e6
    assert whole < 2.2 * half


class Logs(TypedDict):
    log: Annotated[list, operator.add]
    beside: Annotated[list, operator.add]


@pytest.mark.parametrize("added", [["short"] * 8, [{"always": "the same"}] * 3], ids=str)
def test_lists_of_short_or_repeated_elements_grow_linearly_too(added):
    def append(state):
        return {"log": added, "beside": added}

    def after(turns):
        for _ in range(turns):
            chain(Logs, append).compile(run_saver()).invoke({}, config, durability="exit")
        return api.storage(thread_of(config))["total_bytes"]

    config = new_thread()
    half, whole = after(40), after(40)
    assert whole < 2.15 * half
