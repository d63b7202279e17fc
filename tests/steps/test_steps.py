import psycopg
import pytest

from tests.harness import eventually

TURN = ["model", "model/home-made", "tools", "tools/forecast", "model", "model/home-made"]


def inside(outer, paths):
    return [outer, *(f"{outer}/{path}" for path in paths)]


@pytest.mark.parametrize(
    ("graph", "paths"),
    [
        ("agent", TURN),
        ("nested", inside("research", TURN)),
        ("blocking", inside("work", TURN)),
        ("delegating", [*TURN[:3], *inside("tools/forecast", TURN), *TURN[4:]]),
    ],
)
def test_steps_are_listed_in_order_with_their_parents(start, graph, paths):
    turn = start(graph, "weather Oslo").join()
    assert turn.outline() == [(path, "success") for path in paths]
    steps = turn.steps()
    assert [step["started_at"] for step in steps] == sorted(step["started_at"] for step in steps)
    assert all(step["started_at"] <= step["ended_at"] and step["attempt"] == 1 for step in steps)


def test_a_functional_graphs_tasks_are_nodes(start):
    paths = ["write", *["write/draft"] * 2, *["write/draft/home-made"] * 2]
    assert sorted(start("functional", "hi").join().outline()) == [(p, "success") for p in paths]


def test_a_tool_step_leads_to_its_call_in_the_checkpoints(start, client):
    turn = start("nested", "weather Oslo").join()
    (step,) = turn.steps("tool")
    place = {name: step[name] for name in ("checkpoint_ns", "checkpoint_id")}
    state = client.threads.get_state(turn.thread_id, checkpoint=place)
    assert state["values"]["messages"][-1]["tool_calls"][0]["id"] == step["tool_call_id"]
    (task,) = state["tasks"]
    assert task["id"] == step["task_id"]
    assert task["result"]["messages"][0]["content"] == "rain in Oslo"


def test_steps_show_while_they_run_and_a_question_interrupts_them(start, slow, until_asked):
    turn = start("agent", f"weather {slow}")
    until_asked()
    assert turn.outline()[2:] == [("tools", "running"), ("tools/forecast", "running")]
    assert turn.steps("tool")[0]["ended_at"] is None
    asking = start("agent", "weather Private").join()
    assert asking.outline()[2:] == [("tools", "interrupted"), ("tools/forecast", "interrupted")]


def test_ten_thousand_steps_are_paged(start, deployment, http):
    turn = start("direct", "hi").join()
    deployment.sql(
        """INSERT INTO run_steps_step (run_id, attempt, number, kind, name, status, started_at)
           SELECT %s, 1, n, 'node', n, 'success', now() FROM generate_series(4, 10000) n""",
        [turn.run_id],
    )
    first = http.get(f"{turn.path}/steps")
    assert (len(first.json()), first.headers["x-pagination-next"]) == (100, "100")
    last = http.get(f"{turn.path}/steps", params={"offset": 9000, "limit": 1000})
    assert [step["name"] for step in last.json()] == [str(n) for n in range(9001, 10001)]
    assert "x-pagination-next" not in last.headers
    assert http.get(f"{turn.path}/steps", params={"limit": 0}).status_code == 422


def rows(deployment, run_id):
    tables = ("step", "modelcall", "failure")
    counts = ", ".join(
        f"(SELECT count(*) FROM run_steps_{t} WHERE run_id = %(run)s)" for t in tables
    )
    return deployment.sql(f"SELECT {counts}", {"run": run_id})[0]


def test_all_but_the_totals_goes_with_the_thread(start, deployment, client, http):
    turn = start("agent", "weather Nowhere").join()
    assert rows(deployment, turn.run_id) == (4, 1, 1)
    client.threads.delete(turn.thread_id)
    assert rows(deployment, turn.run_id) == (0, 0, 0)
    assert [http.get(f"{turn.path}/{way}").status_code for way in ("steps", "usage")] == [404] * 2
    assert turn.totals() == (1, 11, 7)


def test_steps_are_kept_for_thirty_days_and_other_records_for_longer(start, deployment):
    old, recent = turns = [start("direct", "hi").join() for _ in range(2)]
    for turn, days in zip(turns, (31, 29), strict=True):
        aged = (
            "UPDATE run_steps_step SET started_at = now() - %s * interval '1 day' WHERE run_id = %s"
        )
        deployment.sql(aged, [days, turn.run_id])
    for age in ("364 days", "366 days"):
        deployment.sql(
            """WITH stopped AS (
                   INSERT INTO run_steps_inflight (run_id, attempt, at, steps)
                   VALUES (gen_random_uuid(), 1, now() - %(age)s::interval, '{}')
               )
               INSERT INTO run_steps_failure (run_id, at, thread_id, assistant_id, graph_id, kind,
                   node, message)
               VALUES (gen_random_uuid(), now() - %(age)s::interval, gen_random_uuid(),
                   gen_random_uuid(), 'agent', 'Old', '', '""')""",
            {"age": age},
        )
    deployment.manage("shell", "-c", "from runs.steps import tasks; tasks.forget_old_steps()")
    assert (len(old.steps()), len(recent.steps())) == (0, 3)
    assert old.usage()["input_tokens"] == 22
    for table in ("run_steps_inflight", "run_steps_failure"):
        ages = f"SELECT extract(day FROM now() - at) FROM {table} WHERE at < now() - interval '1 d'"
        assert deployment.sql(ages) == [(364,)]


def test_errors_are_encrypted_and_can_be_reencrypted(start, deployment):
    turn = start("agent", "weather Nowhere").join()
    query = """SELECT s::text FROM run_steps_step s WHERE run_id = %(run)s AND error IS NOT NULL
               UNION ALL SELECT f::text FROM run_steps_failure f WHERE run_id = %(run)s"""
    stored = [row for (row,) in deployment.sql(query, {"run": turn.run_id})]
    assert len(stored) == 3 and not any("no map" in row or "shapes.py" in row for row in stored)
    clear = '{"error": "Old", "message": "written before there was a key"}'
    deployment.sql("UPDATE run_steps_step SET error = %s WHERE run_id = %s", [clear, turn.run_id])
    assert "run_steps_step.error: 4 rewritten" in deployment.manage("reencrypt").stdout
    assert turn.steps()[0]["error"]["error"] == "Old"


def test_a_run_ends_as_it_should_when_its_records_are_refused(start, deployment, slow, until_asked):
    def alter(change):
        for table in ("step", "failure", "inflight"):
            deployment.sql(f"ALTER TABLE run_steps_{table} {change}")

    alter("ADD CONSTRAINT broken CHECK (false) NOT VALID")
    try:
        turn = start("agent", "weather Oslo").join()
        assert (turn.status(), turn.steps(), turn.totals()) == ("success", [], (2, 22, 14))
        assert start("agent", "weather Nowhere").result["__error__"]["error"] == "LookupError"
        stopped = start("agent", f"weather {slow}")
        until_asked()
        stopped.cancel()
        assert stopped.status() == "interrupted"
    finally:
        alter("DROP CONSTRAINT broken")
    assert "could not be recorded" in deployment.worker.log


def test_a_run_does_not_wait_for_totals_that_are_locked(start, deployment):
    with psycopg.connect(deployment.database_uri) as holder:
        holder.execute("LOCK run_steps_usagetotal")
        assert (turn := start("agent", "weather Oslo").join()).status() == "success"
    eventually(lambda: turn.outline() == [(path, "success") for path in TURN])
    assert turn.totals() == (2, 22, 14)
