"""Whatever a graph holds reads the same everywhere, and a long thread stays small."""

import base64
import random

import pytest
from langgraph.errors import ParentCommand
from langgraph.pregel.remote import RemoteGraph
from langgraph.types import Command

from tests.harness import Deployment

ODDITIES = {
    "nan": None,
    "nul": "a\ufffdb",
    "things": {
        "place": {"name": "here", "at": {"x": 1, "colour": "red"}},
        "when": "2030-01-02T03:04:05+00:00",
        "id": "00000000-0000-0000-0000-000000000007",
        "price": 1.25,
        "queue": [1, 2],
        "limits": [None, None],
        "raw": "AP8=",
    },
}


def test_rich_values_read_the_same_in_every_view(client, thread_id):
    *_, last = client.runs.stream(thread_id, "oddities", input={})
    assert last.data == ODDITIES
    assert client.runs.wait(None, "oddities", input={}) == ODDITIES
    assert client.threads.get(thread_id)["values"] == ODDITIES
    assert client.threads.get_state(thread_id)["values"] == ODDITIES
    assert client.threads.get_history(thread_id)[0]["values"] == ODDITIES


def test_an_untracked_value_is_not_kept_on_the_thread(client, thread_id):
    client.runs.wait(thread_id, "script", input={"scratch": "secret"})
    assert client.threads.get(thread_id)["values"] == {"log": ["done"]}


def test_a_remote_graph_can_hand_off_to_its_parent(client):
    with pytest.raises(ParentCommand) as raised:
        RemoteGraph("script", sync_client=client).invoke({"do": [{"hand_to": "next"}]})
    assert raised.value.args[0] == Command(
        graph=Command.PARENT, goto="next", update={"text": "handed"}
    )


def test_keys_keep_their_order(client):
    kept = client.runs.wait(None, "script", input={"kept": {"zebra": 1, "b": 2, "apple": 3}})[
        "kept"
    ]
    assert list(kept) == ["zebra", "b", "apple"]


def test_a_dict_shaped_like_a_constructor_stays_a_dict(client, thread_id):
    lookalike = {"lc": 2, "type": "constructor", "id": ["graphs", "Point"], "args": [1, "red"]}
    client.runs.wait(thread_id, "script", input={"kept": lookalike})
    assert client.threads.get_state(thread_id)["values"]["kept"] == lookalike


def test_context_reaches_a_dataclass_whatever_else_is_configured(client):
    config = {"configurable": {"tone": "warm", "unknown": 1}}
    assert client.runs.wait(None, "contextual", input={}, config=config)["text"] == "warm"
    assert client.runs.wait(None, "contextual", input={})["text"] == "plain"
    assert "tone" in client.assistants.get_schemas("contextual")["context_schema"]["properties"]


def test_a_functional_graph_may_take_and_give_any_json(client, thread_id):
    (asked,) = client.runs.wait(thread_id, "functional", input="go")["__interrupt__"]
    assert asked["value"] == "sure?"
    assert client.runs.wait(thread_id, "functional", command={"resume": "yes"}) == ["go", "yes"]


def test_joining_an_earlier_run_gives_its_own_result_and_version(client, thread_id):
    assistant_id = client.assistants.create("script")["assistant_id"]
    first = client.runs.create(thread_id, assistant_id, input={})
    client.assistants.update(assistant_id, name="newer")
    assert client.runs.wait(thread_id, assistant_id, input={}) == {"log": ["done", "done"]}
    assert client.runs.join(thread_id, first["run_id"]) == {"log": ["done"]}
    assert [run["assistant_version"] for run in client.runs.list(thread_id)] == [2, 1]


def test_long_lists_survive_appends_edits_and_searches(client):
    thread_id = client.threads.create(graph_id="script")["thread_id"]
    chance, items = random.Random(5), []
    for _ in range(25):
        items = items[: chance.choice([len(items), len(items), len(items) // 2])]
        items += [{"n": chance.random(), "pad": "x" * 900} for _ in range(chance.randrange(12))]
        client.threads.update_state(thread_id, {"kept": items, "do": items[::-1]}, as_node="act")
        stored = client.threads.get(thread_id)["values"]
        assert (stored["kept"], stored["do"]) == (items, items[::-1])
    ends = [{"n": items[0]["n"]}, {"n": items[-1]["n"]}]
    assert len(items) > 8
    assert client.threads.search(values={"kept": ends})[0]["values"] == stored
    assert client.threads.count(values={"kept": [*ends, {"n": 2}]}) == 0


@pytest.mark.slow
def test_a_long_thread_takes_space_in_proportion_to_its_text():
    """No vacuum runs, so dead rows count too. The text is random, so none of it compresses."""
    with Deployment() as deployment:
        deployment.start()
        client, chance = deployment.client(), random.Random(1)
        tables = "FROM pg_stat_user_tables"
        for (table,) in deployment.sql(f"SELECT relname {tables}"):
            off = "autovacuum_enabled = false, toast.autovacuum_enabled = false"
            deployment.sql(f"ALTER TABLE {table} SET ({off})")

        def size():
            return deployment.sql(f"SELECT sum(pg_total_relation_size(relid)) {tables}")[0][0]

        thread_id, sizes = client.threads.create()["thread_id"], [size()]
        for _ in range(2):
            for _ in range(200):
                text = base64.b64encode(chance.randbytes(375)).decode()
                state = client.runs.wait(thread_id, "echo", input={"messages": [text]})
            sizes.append(size())
    first, both = sizes[1] - sizes[0], sizes[2] - sizes[0]
    print(f"200 turns: {first:,} bytes; 400 turns: {both:,} bytes")
    assert len(state["messages"]) == 800
    assert first <= 3_200_000
    assert both <= 2.2 * float(first)
