"""Importing what LangGraph's own savers and stores wrote."""

import sqlite3
import sys
from dataclasses import make_dataclass
from datetime import datetime
from fractions import Fraction
from uuid import uuid4

import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.store.postgres import PostgresStore
from langgraph.store.sqlite import SqliteStore
from langgraph.types import Command
from langgraph_sdk.errors import NotFoundError

from tests.console.support import at_rest, say
from tests.console.test_inbox import answer
from tests.importing.app.graphs import agent, fanning, nested
from tests.importing.support import APPROVE, assert_same_history, line_about, mapped, run

GRAPHS = ("--graph=nested", "--graph=fanning", "--graph=agent")
KEY = "sixteen byte key"


def test_threads_come_over_whole_and_go_on(here, staff, source_uri, saver):
    chat = str(uuid4())
    for turn in range(12):  # More checkpoints than a page holds.
        run(nested, saver, chat, say(f"turn {turn}"), user_id="ann", api_key="hush-hush")
    run(nested, saver, "user-42", say("pay and ship zeppelins"), user_id="ann")
    run(nested, saver, "user-42", Command(resume="yes"), user_id="ann")
    run(nested, saver, "for staff", say("pay"), user_id="bob")
    run(fanning, saver, "fan", {"words": ["one", "ask"]}, user_id="ann")
    run(agent, saver, "refunds", say("teapot"), user_id="ann")
    run(agent, saver, "refunds", Command(resume=APPROVE), user_id="ann")
    run(agent, saver, "refunds", say("kettle"), user_id="ann")
    with pytest.raises(ValueError, match="It broke"):
        run(nested, saver, "broken", say("fail"), user_id="ann")
    (store := PostgresStore(saver.conn)).setup()
    store.put(("ann", "notes"), "tea", {"likes": "oolong"}, ttl=600)
    tables = "SELECT (SELECT count(*) FROM threads_thread), count(*) FROM checkpoints_checkpoint"
    before = here.sql(tables)

    assert "Threads: 6 new" in here.manage("import", source_uri, *GRAPHS, "--dry-run").stdout
    assert here.sql(tables) == before

    output = here.manage("import", source_uri, *GRAPHS).stdout
    assert "the states of 6 of 6 threads" in output
    ann = here.client(api_key="ann")
    assert_same_history(nested, saver, chat, ann, chat)
    for graph, name in (nested, "user-42"), (fanning, "fan"), (agent, "refunds"):
        assert_same_history(graph, saver, name, ann, mapped(name))
    assert not here.sql("SELECT FROM checkpoints_checkpoint WHERE metadata::text ~ 'hush-hush'")

    (thread,) = ann.threads.search(metadata={"imported_id": "user-42"}, status="interrupted")
    times = [
        each.checkpoint["ts"] for each in saver.list({"configurable": {"thread_id": "user-42"}})
    ]
    assert [datetime.fromisoformat(thread[name]) for name in ("updated_at", "created_at")] == [
        datetime.fromisoformat(time) for time in (times[0], times[-1])
    ]
    assert thread["values"]["log"] == ["pay and ship zeppelins"]
    assert [each["value"] for (each,) in thread["interrupts"].values()] == ["May I ship?"]
    broken = ann.threads.get(mapped("broken"))
    assert broken["status"] == "error" and "It broke" in broken["error"]["message"]
    with pytest.raises(NotFoundError):
        ann.threads.get(mapped("for staff"))
    for words in "zeppelins", "user-42":
        assert "May I ship?" in staff.read("inbox/", q=words)
    assert "May I ship?" not in staff.read("inbox/", q="bob")
    item = ann.store.get_item(["ann", "notes"], "tea")
    assert item["value"] == {"likes": "oolong"}
    assert (
        datetime.fromisoformat(item["created_at"]) == store.get(("ann", "notes"), "tea").created_at
    )
    assert "tea" in staff.read("store/storeitem/", q="oolong")

    done = ann.runs.wait(mapped("user-42"), "nested", command={"resume": "sure"})
    assert [each["content"] for each in done["messages"][1:]] == [
        "Let me see.",
        "pay and ship zeppelins: ['yes', 'sure'] for ann",
    ]
    assert done["log"] == ["pay and ship zeppelins", "order 1"]
    (finished,) = ann.threads.get(mapped("fan"))["values"]["done"]
    assert ann.runs.wait(mapped("fan"), "fanning", command={"resume": "two"})["done"] == [
        finished,
        "two",
    ]
    done = ann.runs.wait(mapped("refunds"), "agent", command={"resume": APPROVE})
    assert done["messages"][-1]["content"] == "Done: refunded kettle"
    assert len(ann.runs.wait(chat, "nested", input=say("more"))["log"]) == 26

    waiting, bob = mapped("for staff"), here.client(api_key="bob")
    (stand_in,) = bob.runs.list(waiting)
    for page in f"threads/thread/{waiting}/", f"runs/run/{stand_in['run_id']}/":
        assert "bob" in staff.read(page)
    assert "Your answer was sent" in answer(staff, waiting, text='"fine"')
    assert at_rest(bob, waiting)["values"]["messages"][-1]["content"] == "pay: ['fine'] for bob"


def test_a_second_import_catches_up_and_overwrites_nothing(here, source_uri, saver):
    names = "still", "moves", "ours", "both", "erased", "dropped"
    for name in names:
        run(nested, saver, name, say("first"), user_id="cy")
    run(nested, saver, "asks twice", say("pay ship"), user_id="cy")
    pickling = PostgresSaver(saver.conn, serde=JsonPlusSerializer(pickle_fallback=True))
    run(nested, pickling, "pickled", {**say("hi"), "extra": [Fraction(1, 3)]}, user_id="cy")
    sealed = EncryptedSerializer.from_pycryptodome_aes(key=KEY.encode())
    run(nested, PostgresSaver(saver.conn, serde=sealed), "sealed", say("psst"), user_id="cy")
    run(nested, saver, taken := str(uuid4()), say("theirs"), user_id="cy")
    run(fanning, saver, "stranger", {"words": ["one"]}, user_id="cy")
    (store := PostgresStore(saver.conn)).setup()
    for key in "moves", "both", "erased":
        store.put(("cy",), key, {"n": 1})
    cy = here.client(api_key="cy")
    cy.threads.create(thread_id=taken)

    first = here.manage("import", source_uri, "--graph=nested", check=False)
    assert first.returncode == 1 and "Threads: 7 new, 4 not brought over" in first.stdout
    assert "--allow-pickle" in line_about(first, "pickled")
    assert "LANGGRAPH_AES_LEGACY_KEY" in line_about(first, "sealed")
    assert "was not imported has its id" in line_about(first, taken)
    assert "(handle) are not in nested" in line_about(first, "stranger")
    assert cy.threads.get_history(taken) == [] and cy.threads.count() == 8

    for name in "moves", "both":
        run(nested, saver, name, say("there"), user_id="cy")
        store.put(("cy",), name, {"n": 2})
    run(nested, saver, "asks twice", Command(resume="yes"), user_id="cy")  # It adds no checkpoint.
    for name in "ours", "both":
        cy.runs.wait(mapped(name), "nested", input=say("here"))
    cy.threads.update(mapped("moves"), metadata={"title": "Mine"})
    cy.threads.delete(mapped("erased"))
    cy.store.put_item(["cy"], "both", {"n": 3})
    cy.store.delete_item(["cy"], "erased")
    for name in "dropped", taken, "stranger":
        saver.delete_thread(name)

    keys = {"LANGGRAPH_AES_LEGACY_KEY": KEY}
    again = here.manage(
        "import", source_uri, "--graph=nested", "--allow-pickle", env=keys, check=False
    )
    counts = "2 new, 2 caught up, 1 unchanged, 1 changed here, 1 deleted here, 1 not brought over"
    assert again.returncode == 1 and f"Threads: {counts}" in again.stdout
    assert 'Thread "both" is not brought over: It has changed both' in again.stdout
    assert "changed only here" in line_about(again, "ours")
    assert mapped("dropped") in again.stdout and "the copy is not" in again.stdout
    for name in "still", "moves", "asks twice":
        assert_same_history(nested, saver, name, cy, mapped(name))
    for name in "ours", "both":
        assert cy.threads.get_state(mapped(name))["values"]["log"][::2] == ["first", "here"]
    assert cy.threads.get(mapped("moves"))["metadata"]["title"] == "Mine"
    assert cy.threads.get_state(mapped("pickled"))["values"]["extra"] == ["1/3"]
    assert cy.threads.get_state(mapped("sealed"))["values"]["log"][0] == "psst"
    assert not cy.threads.search(ids=[mapped("erased")])
    kept = {each["key"]: each["value"]["n"] for each in cy.store.search_items(["cy"])["items"]}
    assert kept == {"moves": 2, "both": 3}
    done = cy.runs.wait(mapped("asks twice"), "nested", command={"resume": "no"})
    assert done["messages"][-1]["content"] == "pay ship: ['yes', 'no'] for cy"


def test_a_sqlite_file_comes_over_and_is_not_changed(here, tmp_path, monkeypatch):
    note = make_dataclass("Note", ["text"], namespace={"__module__": "__main__"})
    note.__module__ = "__main__"
    monkeypatch.setattr(sys.modules["__main__"], "Note", note, raising=False)
    path = tmp_path / "my chats? #1.db"
    connection = sqlite3.connect(path, check_same_thread=False, isolation_level=None)
    saver, store = SqliteSaver(connection), SqliteStore(connection)
    run(nested, saver, "1", {**say("hello"), "extra": note("hi")}, customer=7)
    run(nested, saver, "1", say("pay"), customer=7)
    store.setup()
    store.put(("seven",), "tea", {"likes": "sencha"})
    connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    before = path.read_bytes()

    options = "--graph=nested", "--owner-from=customer", "--id-prefix=lite:"
    output = here.manage("import", path, *options).stdout

    assert path.read_bytes() == before and "lacks these classes: __main__.Note" in output
    client, thread_id = here.client(api_key="7"), mapped("lite:1")
    assert_same_history(nested, saver, "1", client, thread_id)
    assert client.store.get_item(["seven"], "tea")["value"] == {"likes": "sencha"}
    done = client.runs.wait(thread_id, "nested", command={"resume": "yes"})
    assert done["messages"][-1]["content"] == "pay: ['yes'] for 7"
    connection.close()
