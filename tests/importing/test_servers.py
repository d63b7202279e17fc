"""Importing from Aegra's database, and from a running server."""

from datetime import UTC, datetime
from uuid import uuid4

from langgraph.types import Command
from psycopg.types.json import Jsonb

from assistants.operations import default_id
from tests.console.support import paused, say
from tests.harness import Deployment
from tests.importing.app.graphs import nested
from tests.importing.support import (
    APPROVE,
    assert_same_history,
    line_about,
    mapped,
    run,
)

THEN = datetime(2026, 1, 2, 3, 4, 5, tzinfo=UTC)
DEFINITION = (
    "graph_id text, name text, description text, config jsonb, context jsonb, metadata jsonb"
)
AEGRA = {
    "thread": "thread_id text, status text, metadata_json jsonb",
    "runs": "thread_id text, config jsonb, context jsonb, execution_params jsonb",
    "assistant": f"assistant_id text, version integer, {DEFINITION}",
    "assistant_versions": f"assistant_id text, version integer, {DEFINITION}",
    "crons": """cron_id text, assistant_id text, thread_id text, schedule text, payload jsonb,
                metadata jsonb, on_run_completed text, enabled boolean, end_time timestamptz""",
}


def test_aegras_threads_assistants_and_crons_come_over(here, source_uri, saver):
    def add(table, **row):
        row = {"user_id": "di", "created_at": THEN, "updated_at": THEN, **row}
        values = [Jsonb(each) if isinstance(each, dict) else each for each in row.values()]
        places = ", ".join(["%s"] * len(row))
        saver.conn.execute(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({places})", values)

    for table, columns in AEGRA.items():
        common = "user_id text, created_at timestamptz, updated_at timestamptz"
        saver.conn.execute(f"CREATE TABLE {table} ({columns}, {common})")
    waiting, empty, cron_id = (str(uuid4()) for _ in range(3))
    old = {"assistant_id": "helper", "graph_id": "old name"}
    add("assistant", assistant_id=str(default_id("agent")), graph_id="agent", version=1)
    add("assistant", **old, name="Helper", version=2, context={"tone": "warm"})
    for version, tone in (1, "cold"), (2, "warm"):
        add("assistant_versions", **old, version=version, context={"tone": tone})
    run(nested, saver, waiting, say("pay"))
    run(nested, saver, "left behind", say("hello"))
    add("thread", thread_id=waiting, status="interrupted", metadata_json={**old, "title": "Pay"})
    add("thread", thread_id=empty, status="idle", metadata_json={"graph_id": None})
    add("runs", thread_id=waiting, context={"tone": "dry"})
    payload = {"input": say("tick"), "timezone": "Asia/Tokyo"}
    cron = {"assistant_id": "helper", "payload": payload, "enabled": True}
    add("crons", cron_id=cron_id, thread_id=empty, schedule="30 0 9 1 1 *", **cron)
    uri = source_uri.replace("postgresql://", "postgresql+asyncpg://")

    output = here.manage("import", uri, "--graph=old name=nested").stdout

    di, helper = here.client(api_key="di"), mapped("helper")
    assert "Threads: 2 new" in output and "left out: 1" in output
    assert_same_history(nested, saver, waiting, di, waiting)
    thread = di.threads.get(waiting)
    assert thread["metadata"] == {
        "graph_id": "nested",
        "assistant_id": helper,
        "owner": "di",
        "title": "Pay",
    }
    assert thread["context"] == {"tone": "dry"}
    assert datetime.fromisoformat(di.threads.get(empty)["updated_at"]) == THEN
    assistant = di.assistants.get(helper)
    assert (assistant["name"], assistant["graph_id"]) == ("Helper", "nested")
    assert datetime.fromisoformat(assistant["created_at"]) == THEN
    assert [v["context"]["tone"] for v in di.assistants.get_versions(helper)] == ["warm", "cold"]
    (cron,) = di.crons.search()
    assert (cron["cron_id"], cron["thread_id"], cron["enabled"]) == (cron_id, empty, False)
    assert cron["payload"]["input"] == say("tick")
    due = datetime.fromisoformat(cron["next_run_date"])
    assert due == datetime(due.year, 1, 1, 0, 0, 30, tzinfo=UTC)

    run(nested, saver, waiting, Command(resume="yes"))
    saver.conn.execute("UPDATE thread SET status = 'busy' WHERE thread_id = %s", [waiting])
    again = here.manage("import", uri, "--graph=old name=nested", "--enable-crons", check=False)

    assert again.returncode == 1 and "under way" in line_about(again, waiting)
    assert [each["enabled"] for each in di.crons.search()] == [True]
    assert di.threads.get(waiting)["interrupts"] == {}

    here.manage("import", uri, "--graph=old name=nested", "--skip=threads")
    assert [each["enabled"] for each in di.crons.search()] == [True]


def test_a_server_gives_what_its_api_can_and_the_rest_is_reported(here):
    with Deployment(here.config) as old:
        for process in old.start_api(wait=False), old.start_worker(wait=False):
            process.wait_until_ready()
        eve = old.client(api_key="eve")
        chat, twice = paused(eve, "nested", say("hello")), paused(eve, "nested", say("pay ship"))
        for said in "again", "pay":
            eve.runs.wait(chat, "nested", input=say(said))
        eve.runs.wait(twice, "nested", command={"resume": "yes"})
        refunds = paused(eve, "agent", say("teapot"))
        eve.runs.wait(refunds, "agent", command={"resume": APPROVE})
        eve.runs.wait(refunds, "agent", input=say("kettle"))
        fan = paused(eve, "fanning", {"words": ["ask"]})
        helper = eve.assistants.create("nested", name="Hers")["assistant_id"]
        eve.assistants.update(helper, context={"tone": "warm"})
        cron = eve.crons.create(helper, schedule="0 9 1 1 *", input=say("tick"))
        eve.store.put_item(["eve"], "tea", {"likes": "chai"})
        url = old.url.replace("//", "//me:hush-hush@")

        result = here.manage("import", url, env={"AGENTSERVER_IMPORT_API_KEY": "root"}, check=False)

        assert result.returncode == 1 and "2 could not be brought over whole" in result.stderr
        assert "hush-hush" not in result.stdout + result.stderr
        assert "question is lost" in line_about(result, fan)
        assert "before it asked" in line_about(result, twice)
        ours = here.client(api_key="eve")
        shown = "values", "next", "checkpoint", "parent_checkpoint", "created_at", "interrupts"
        theirs, mine = (
            [[state[name] for name in shown] for state in each.threads.get_history(chat, limit=99)]
            for each in (eve, ours)
        )
        assert mine == theirs and len(mine) == 13
        for name in "metadata", "values", "interrupts", "status", "created_at", "updated_at":
            assert ours.threads.get(refunds)[name] == eve.threads.get(refunds)[name]
        assert ours.assistants.get_versions(helper) == eve.assistants.get_versions(helper)

    done = ours.runs.wait(chat, "nested", command={"resume": "yes"})
    assert [each["content"] for each in done["messages"][-3:]] == [
        *("pay", "Let me see.", "pay: ['yes'] for eve")
    ]
    assert done["log"] == ["hello", "order 1", "again", "order 4", "pay", "order 7"]
    done = ours.runs.wait(refunds, "agent", command={"resume": APPROVE})
    assert done["messages"][-1]["content"] == "Done: refunded kettle"
    assert ours.runs.wait(twice, "nested")["__interrupt__"][0]["value"] == "May I pay?"
    assert [each["cron_id"] for each in ours.crons.search(enabled=False)] == [cron["cron_id"]]
    assert ours.store.get_item(["eve"], "tea")["value"] == {"likes": "chai"}
