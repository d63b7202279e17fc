"""A turn stopped in a tool call leaves a history that providers refuse. These are the ways out."""

from types import SimpleNamespace
from uuid import uuid4

import pytest

from tests.harness import eventually
from tests.providers.support import AGENTS, answer, kinds, said


@pytest.fixture
def stuck(client, provider):
    """Starts a run on a new thread, and returns once its tool call is under way."""

    def start(agent):
        thread_id, city = client.threads.create()["thread_id"], f"Slow{uuid4().hex}"
        run = client.runs.create(thread_id, agent, input=said(f"weather {city}"), durability="sync")
        eventually(lambda: city in provider.released)
        state = client.threads.get_state(thread_id)
        return SimpleNamespace(
            thread_id=thread_id,
            city=city,
            call_id=state["values"]["messages"][-1]["tool_calls"][0]["id"],
            checkpoint=state["checkpoint"],
            cancel=lambda: client.runs.cancel(thread_id, run["run_id"], wait=True),
        )

    return start


@pytest.fixture
def turn_closing_on(provider_deployment):
    def restart_worker(env=None):
        provider_deployment.worker.kill()
        provider_deployment.worker = provider_deployment.start_worker(env)

    yield lambda: restart_worker({"AGENTSERVER_CLOSE_DANGLING_TOOL_CALLS": "true"})
    restart_worker()


def refusal(client, thread_id, agent, **options):
    *_, last = client.runs.stream(thread_id, agent, input=said("hello"), **options)
    assert last.event == "error"
    return last.data


@pytest.mark.parametrize("stopped_by", ["cancel", "interrupt"])
def test_the_next_message_fails_with_the_providers_reason(client, stuck, agent, stopped_by):
    turn = stuck(agent)
    if stopped_by == "cancel":
        turn.cancel()

    error = refusal(client, turn.thread_id, agent, multitask_strategy="interrupt")

    assert error["error"].endswith("RequestError")
    assert "400" in error["message"] and turn.call_id in error["message"]
    refused, stopped = client.runs.list(turn.thread_id)
    assert (refused["status"], stopped["status"]) == ("error", "interrupted")
    assert client.runs.join(turn.thread_id, refused["run_id"]) == {"__error__": error}
    assert client.threads.get(turn.thread_id)["status"] == "error"


def test_a_rollback_leaves_no_open_call(client, stuck, agent):
    turn = stuck(agent)

    values = client.runs.wait(
        turn.thread_id, agent, input=said("hello"), multitask_strategy="rollback"
    )

    assert (kinds(values), answer(values)) == (["human", "ai"], "You said: hello")


def test_a_run_with_no_input_finishes_the_call(client, provider, stuck, agent):
    turn = stuck(agent)
    turn.cancel()
    provider.released[turn.city].set()

    assert answer(client.runs.wait(turn.thread_id, agent)) == f"Forecast: rain in {turn.city}"


@pytest.mark.parametrize("refused_already", [False, True])
def test_the_client_may_answer_the_call(client, stuck, agent, refused_already):
    turn = stuck(agent)
    turn.cancel()
    options = {}
    if refused_already:
        refusal(client, turn.thread_id, agent)
        options = {"checkpoint": turn.checkpoint}
    result = {"role": "tool", "tool_call_id": turn.call_id, "content": "Stopped."}

    given = {"messages": [result, *said("bye")["messages"]]}
    values = client.runs.wait(turn.thread_id, agent, input=given, **options)

    assert kinds(values) == ["human", "ai", "tool", "human", "ai"]
    assert answer(values) == "You said: bye"


def test_the_setting_closes_calls_and_mends_threads_that_were_refused(
    client, stuck, turn_closing_on
):
    refused = {agent: stuck(agent).thread_id for agent in AGENTS}
    for agent, thread_id in refused.items():
        for _ in range(2):
            refusal(client, thread_id, agent, multitask_strategy="interrupt")

    turn_closing_on()

    for agent, thread_id in refused.items():
        fresh = stuck(agent).thread_id
        values = client.runs.wait(fresh, agent, input=said("bye"), multitask_strategy="interrupt")
        assert kinds(values) == ["human", "ai", "tool", "human", "ai"]
        assert answer(values) == "You said: bye"

        before = client.threads.get_state(thread_id)["values"]["messages"]
        resent = {"messages": [before[-1], *said("bye")["messages"]]}
        values = client.runs.wait(thread_id, agent, input=resent)
        assert kinds(values) == ["human", "ai", "tool", "human", "human", "human", "ai"]
        assert values["messages"].pop(2)["status"] == "error"
        assert (values["messages"][:4], answer(values)) == (before, "You said: bye")
