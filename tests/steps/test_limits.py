"""The app's limits are 120 tokens, which the seventh call reaches, and $1."""

import os
import signal

import pytest

PROTOCOL = {"config": {"configurable": {"__event_streaming_v2": True}}}


def said(values):
    return [message["content"] for message in values["messages"][1:]]


@pytest.mark.parametrize(
    ("graph", "guard", "options"),
    [
        ("chatty", None, {}),
        ("chatty", "wrappers", {"stream_mode": ["events", "messages"]}),
        ("chatty", "except", {"durability": "exit"}),
        ("nested_chatty", "except", {}),
        pytest.param("nested_chatty", None, PROTOCOL, id="event protocol"),
    ],
)
def test_a_run_stops_at_its_limit_and_can_be_continued(
    start, deployment, client, graph, guard, options
):
    turn = start(graph, "Oslo", guard=guard, **options)
    error = turn.result["__error__"]
    assert (turn.status(), error["error"]) == ("error", "RunLimitReached")
    assert "126 tokens, and limits.run.max_tokens is 120" in error["message"]
    assert len(turn.steps("model")) == turn.usage()["calls"] == 7
    assert turn.steps()[-1]["error"]["error"] == "RunLimitReached"
    audit = "SELECT cause, actor FROM runs_transition WHERE run_id = %s AND status = 'error'"
    assert deployment.sql(audit, [turn.run_id]) == [("limit", "limits.run.max_tokens")]

    assert said(client.runs.wait(turn.thread_id, turn.assistant_id)) == ["Done"] * 10
    assert turn.totals() == (10, 110, 70)


def test_the_limit_on_cost_reaches_into_a_tools_own_agent(start):
    turn = start("delegating", "weather Oslo", "dear")  # A call costs $0.70.
    assert "limits.run.max_cost_usd is 1," in turn.result["__error__"]["message"]
    assert turn.usage()["cost_usd"] == 1.4
    assert turn.outline()[-1] == ("tools/forecast/model", "error")


def test_a_limit_counts_earlier_attempts(start, deployment, provider, slow, until_asked):
    turn = start("chatty", slow, "openai_chat", durability="sync")
    until_asked()
    for pid in deployment.worker.executors():
        os.kill(pid, signal.SIGKILL)
    provider.released[slow].set()
    assert turn.result["__error__"]["error"] == "RunLimitReached"
    assert [step["attempt"] for step in turn.steps("model")] == [1, 1, 1, 2, 2, 2, 2]
