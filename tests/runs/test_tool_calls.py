"""The test model refuses a history in which a tool call has no result, as providers do."""

import asyncio
import operator
from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph

from agentserver.graphs.python.graph import PythonGraph
from runs.execution import toolcalls
from tests.harness import eventually


def say(server, text, thread_id=None, **options):
    given = {"messages": [{"role": "user", "content": text}]}
    return server.start(graph="tools", thread_id=thread_id, input=given, **options)


def stuck_in_a_tool(server, text="use slow"):
    run = say(server, text)
    eventually(lambda: "slow" in server.notes(run))
    return run


def outline(result):
    return [
        f"{each['tool_call_id']}: {each['status']}" if each["type"] == "tool" else each["content"]
        for each in result["messages"]
    ]


def test_a_double_text_closes_open_calls_and_keeps_the_results_there_are(server):
    run = stuck_in_a_tool(server, "use quick slow")
    eventually(lambda: any(task["result"] for task in server.state(run)["tasks"]))

    result = server.join(say(server, "stop", run["thread_id"], multitask_strategy="interrupt"))

    assert outline(result)[1:] == ["calling", "quick: success", "slow: error", "stop", "done"]


def test_calls_left_by_a_failed_run_are_closed(server):
    run = say(server, "use broken")

    result = server.join(say(server, "again", run["thread_id"]))

    assert outline(result)[1:] == ["calling", "broken: error", "again", "done"]


def test_a_result_that_was_stored_without_its_checkpoint_is_kept(server):
    calm = say(server, "use quick", metadata={"mishap": "none", "at": 0})
    server.join(calm)
    for at in range(server.notes(calm).count("moment")):
        run = say(server, "use quick", metadata={"mishap": "freeze", "at": at})
        eventually(lambda run=run: "frozen" in server.notes(run))
        following = say(server, "stop", run["thread_id"], multitask_strategy="interrupt")
        lapse = "UPDATE runs_lease SET attempt = 0, expires_at = now() WHERE run_id = %s"
        server.sql(lapse, [run["run_id"]])

        assert server.join(following).get("__error__") is None, at


def test_a_result_that_the_client_sends_is_not_doubled(server):
    run = stuck_in_a_tool(server)
    server.cancel(run, wait=True)
    given = {"messages": [{"role": "tool", "tool_call_id": "slow", "content": "by hand"}]}

    result = server.join(server.start(graph="tools", thread_id=run["thread_id"], input=given))

    assert outline(result)[1:] == ["calling", "slow: success", "done"]


def test_going_on_without_input_runs_the_tool(server):
    run = stuck_in_a_tool(server)
    server.cancel(run, wait=True)
    server.release(run)

    result = server.client.runs.wait(run["thread_id"], "tools")

    assert outline(result)[1:] == ["calling", "slow: success", "done"]


def test_nothing_is_closed_while_an_interrupt_waits(server):
    answered, ignored = say(server, "use asking"), say(server, "use asking")
    assert server.join(answered)["__interrupt__"]

    result = server.client.runs.wait(answered["thread_id"], "tools", command={"resume": "yes"})
    server.join(say(server, "never mind", ignored["thread_id"]))

    assert outline(result)[1:] == ["calling", "asking: success", "done"]
    assert outline(server.state(ignored)["values"])[1:] == ["calling", "never mind"]


@pytest.mark.parametrize("status", ["error", "success"])
def test_a_call_that_a_refused_message_follows_gets_its_result_in_place(server, status):
    thread_id = say(server, "use asking")["thread_id"]
    assert server.join(say(server, "never mind", thread_id))["__error__"]
    own = [{"role": "tool", "tool_call_id": "asking", "content": "late"}] * (status == "success")
    given = {"messages": [*own, {"role": "user", "content": "again"}]}

    result = server.join(server.start(graph="tools", thread_id=thread_id, input=given))

    assert outline(result)[1:] == ["calling", f"asking: {status}", "never mind", "again", "done"]


def test_a_history_is_left_alone_if_its_reducer_only_appends():
    class Appending(TypedDict):
        messages: Annotated[list, operator.add]

    builder = StateGraph(Appending).add_node("idle", lambda _: None).add_edge(START, "idle")
    graph, head = builder.compile(InMemorySaver()), {"configurable": {"thread_id": "1"}}
    calling = AIMessage("", tool_calls=[{"id": "open", "name": "slow", "args": {}}])
    graph.invoke({"messages": [calling, HumanMessage("hello")]}, head)
    given = {"messages": [HumanMessage("again")]}

    assert (
        asyncio.run(
            toolcalls.closed(PythonGraph(graph, "g", graph.checkpointer), head, None, given)
        )
        == given
    )


def test_nothing_is_closed_unless_the_setting_is_on(bare):
    bare.deployment.start_worker()
    run = stuck_in_a_tool(bare)

    result = bare.join(say(bare, "stop", run["thread_id"], multitask_strategy="interrupt"))

    assert result["__error__"]["message"] == "a tool call has no result"
