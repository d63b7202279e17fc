"""In each case Oslo's forecast has finished, and the slow city's is under way."""

import os
import signal

import pytest

from tests.harness import eventually


@pytest.fixture
def stuck(start, slow, until_asked):
    def start_both_calls(graph, **options):
        turn = start(graph, f"weather Oslo {slow}", **options)
        until_asked()
        eventually(lambda: "success" in {step["status"] for step in turn.steps("tool")})
        return turn

    return start_both_calls


@pytest.fixture
def unanswered(deployment, auditor):
    def read(turn):
        stops = """SELECT id FROM runs_transition WHERE run_id = %s AND attempt = 1
                   AND status IN ('interrupted', 'rollback', 'deleted', 'pending')"""
        ((stop,),) = eventually(lambda: deployment.sql(stops, [turn.run_id]))
        page = auditor.read(f"interruptions/{stop}/")
        return page.partition("Tool calls left unanswered ")[2].partition(" Review")[0]

    return read


@pytest.mark.parametrize(
    ("graph", "durability", "node"),
    [
        ("agent", "async", "tools"),
        ("nested", "sync", "research/tools"),
        ("blocking", "sync", "work/tools"),
        ("nested", "exit", "research/tools"),
    ],
)
def test_a_cancel_names_the_call_that_it_cut_off(stuck, unanswered, slow, graph, durability, node):
    (turn := stuck(graph, durability=durability)).cancel()
    listed = unanswered(turn)
    assert listed.count("Tool call forecast") == 1 and f", in node {node}." in listed
    assert "Oslo" not in listed and (slow in listed or durability == "exit")
    assert sorted(step["status"] for step in turn.steps("tool")) == ["interrupted", "success"]


@pytest.mark.parametrize("way", ["rollback", "deletion"])
def test_the_record_outlives_the_run(stuck, unanswered, client, way):
    turn = stuck("nested")
    turn.cancel(way) if way == "rollback" else client.threads.delete(turn.thread_id)
    listed = unanswered(turn)
    assert listed.startswith("Tool call forecast Arguments: Not known.")
    assert listed.count("Tool call") == 1 and "in node research/tools." in listed


def test_a_killed_process_leaves_a_record_too(stuck, unanswered, deployment, provider, slow):
    turn = stuck("nested", durability="exit")
    for pid in deployment.worker.executors():
        os.kill(pid, signal.SIGKILL)
    listed = unanswered(turn)
    assert listed.count("Tool call forecast") == 1 and "in node research/tools." in listed
    provider.released[slow].set()
    assert turn.join().status() == "success"


def test_a_stop_between_tools_says_what_else_it_cut_off(start, unanswered, provider):
    turn = start("nested", "well ~ then", "openai_chat", stream_mode="messages-tuple")
    eventually(lambda: any(step["time_to_first_token_ms"] for step in turn.steps("model")))
    turn.cancel()
    wanted = "None. Also cut short A call of the model gpt-5 in node research/model since"
    assert unanswered(turn).startswith(wanted)
    assert (turn.usage()["calls"], turn.usage()["interrupted_calls"]) == (0, 1)


@pytest.mark.parametrize("action", ["interrupt", "rollback"])
def test_a_tool_that_a_synchronous_node_begins_after_the_stop_is_listed(
    start, unanswered, provider, slow, until_asked, action
):
    turn = start("by_itself", slow)
    until_asked()
    turn.cancel(action)
    provider.released[slow].set()
    eventually(lambda: f"{slow}2" in provider.released)
    provider.released[f"{slow}2"].set()
    listed = unanswered(turn)
    assert listed.startswith("Tool call forecast") and "It began after the stop, at" in listed


def test_a_slow_factory_for_a_stopped_answer_disturbs_no_other_run(
    start, deployment, provider, slow, until_asked
):
    other = start("agent", f"weather {slow}")
    until_asked()
    config = {"configurable": {"keep_stopped_answer": True}}
    keep = {"stream_mode": "messages-tuple", "config": config}
    turn = start("slow_to_rebuild", "well ~ then", "openai_chat", **keep)
    eventually(lambda: any(step["time_to_first_token_ms"] for step in turn.steps("model")))
    turn.cancel()  # It ends when its lease does.
    provider.released[f"Slow{turn.run_id}"].set()
    provider.released[slow].set()
    assert {step["attempt"] for step in other.join().steps()} == {1}
    assert "did not stop" not in deployment.worker.log
