"""A run that is cancelled in the middle of a reply can keep what it had said."""

from contextlib import contextmanager
from threading import Event
from types import SimpleNamespace
from uuid import uuid4

import pytest

from runs.execution import replies
from runs.models import Run
from tests.harness import eventually
from tests.protocols.events.wire import Wire
from tests.providers.model import STALL
from tests.providers.support import answer, kinds, said, text_of

KEEP = {"configurable": {"keep_stopped_answer": True}}
# The mock sends five characters at a time, and stalls before the piece that has the "~".
QUESTION, SO_FAR = "Once upon a time there was ~ a king", "You said: Once upon a time there wa"


@pytest.fixture
def replying(client, thread_id, provider):
    """Streams a run until it has said `until`. Leaving the block cancels it, if nothing has."""

    @contextmanager
    def replying(agent, input=None, until=SO_FAR, action="interrupt", **options):
        options = {"config": KEEP, "stream_mode": ["messages-tuple", "values"], **options}
        given = None if "checkpoint_id" in options else input or said(QUESTION)
        parts = client.runs.stream(thread_id, agent, input=given, **options)
        run = SimpleNamespace(id=next(parts).data["run_id"], texts={})
        for part in parts:
            assert part.event != "error", part.data
            if part.event.startswith("messages"):
                chunk = part.data[0]
            elif part.event == "events" and part.data["event"] == "on_chat_model_stream":
                chunk = part.data["data"]["chunk"]
            else:
                continue
            run.message_id = chunk["id"]
            run.texts[chunk["id"]] = run.texts.get(chunk["id"], "") + text_of(chunk)
            if run.texts[chunk["id"]] == until:
                break
        yield run
        if action:
            client.runs.cancel(thread_id, run.id, action=action)
        run.rest = list(parts)

    yield replying
    provider.released.pop(STALL, Event()).set()  # A synchronous node would go on waiting.


def last(client, thread_id):
    state = client.threads.get_state(thread_id)
    message = state["values"]["messages"][-1]
    assert state["next"] == [] and client.threads.get(thread_id)["status"] == "idle"
    assert message["type"] == "ai" and message["response_metadata"] == {"stopped": True}
    assert not message["tool_calls"] and not message["invalid_tool_calls"]
    return message["id"], message["content"]


def goes_on(client, thread_id, agent, **options):
    values = client.runs.wait(thread_id, agent, input=said("thanks"), **options)
    assert answer(values) == "You said: thanks"
    return kinds(values)


def test_the_text_so_far_stays_and_the_next_turn_works(client, thread_id, replying, agent):
    with replying(agent) as run:
        pass

    assert last(client, thread_id) == (run.message_id, SO_FAR)
    assert client.runs.get(thread_id, run.id)["status"] == "interrupted"
    shown = (client.threads.get(thread_id)["values"], client.runs.join(thread_id, run.id))
    assert [answer(values) for values in (*shown, run.rest[-1].data)] == [SO_FAR] * 3
    assert goes_on(client, thread_id, agent) == ["human", "ai"] * 2


def test_half_a_tool_call_is_left_out(client, thread_id, replying, provider, agent):
    city = f"{uuid4().hex}~"
    with replying(agent, said(f"weather Oslo {city}"), until="Let me look.") as run:
        eventually(lambda: any(city in stalled for stalled in provider.stalled))

    assert last(client, thread_id) == (run.message_id, "Let me look.")
    assert goes_on(client, thread_id, agent) == ["human", "ai"] * 2


@pytest.mark.parametrize(
    ("graph", "options"),
    [
        ("openai_chat", {"durability": "exit"}),
        ("openai_chat", {"stream_mode": "events", "context": {"tenant": "acme"}}),
        ("nested", {"stream_subgraphs": True}),
        ("nested", {"stream_subgraphs": True, "durability": "exit"}),
        ("appended", {}),
    ],
)
def test_it_stays_whatever_the_shape_of_the_run(client, thread_id, replying, graph, options):
    with replying(graph, **options) as run:
        pass

    assert last(client, thread_id) == (run.message_id, SO_FAR)
    assert answer(client.runs.wait(thread_id, graph, input=said("thanks"))) == "You said: thanks"
    assert len(client.threads.get_state(thread_id)["values"]["messages"]) == 4


def test_a_list_without_a_reducer_keeps_its_earlier_messages(client, thread_id, replying):
    with replying("replaced"):
        pass

    messages = client.threads.get_state(thread_id)["values"]["messages"]
    assert [each["content"] for each in messages] == [QUESTION, SO_FAR]


def test_the_call_that_a_stopped_helper_worked_for_gets_a_result(client, thread_id, replying):
    seen = "You said: I am looking into it"
    with replying("delegating", said("weather Oslo"), seen, stream_subgraphs=True) as run:
        pass

    assert last(client, thread_id) == (run.message_id, seen)
    assert goes_on(client, thread_id, "delegating") == ["human", "ai", "tool", "ai", "human", "ai"]


def test_a_whole_reply_of_a_stopped_node_stays_and_no_edge_runs(client, thread_id, replying):
    with replying("polishing", said("hello"), until="You said: hello") as run:
        pass

    assert last(client, thread_id) == (run.message_id, "You said: hello")


def test_a_parallel_node_that_finished_keeps_its_result(client, thread_id, replying):
    with replying("parallel", durability="sync") as run:
        eventually(lambda: client.threads.get_state(thread_id)["values"].get("note"))

    assert last(client, thread_id) == (run.message_id, SO_FAR)
    assert client.threads.get_state(thread_id)["values"]["note"] == "done"


def test_a_new_message_that_interrupts_comes_after_it(client, thread_id, replying):
    with replying("anthropic", action=None):
        turns = goes_on(client, thread_id, "anthropic", multitask_strategy="interrupt")

    assert turns == ["human", "ai"] * 2


def test_the_answer_can_be_made_afresh_and_stopped_again(client, thread_id, replying, provider):
    question = f"{QUESTION} {uuid4()}"
    with replying("openai_chat", said(question)):
        pass
    history = client.threads.get_history(thread_id)
    before = next(each["checkpoint_id"] for each in history if each["next"] == ["model"])

    with replying("openai_chat", checkpoint_id=before) as again:
        pass
    assert last(client, thread_id) == (again.message_id, SO_FAR)
    assert kinds(client.threads.get_state(thread_id)["values"]) == ["human", "ai"]

    values = client.runs.wait(thread_id, "openai_chat", checkpoint_id=before)
    assert list(map(text_of, values["messages"])) == [question, f"You said: {question}"]


def test_a_stop_in_a_tool_leaves_the_turn_open_and_the_next_works(client, thread_id, provider):
    city = f"Slow{uuid4().hex}"
    options = {"config": KEEP, "stream_mode": "messages-tuple"}
    run = client.runs.create(thread_id, "anthropic", input=said(f"weather {city}"), **options)
    eventually(lambda: city in provider.released)
    client.runs.cancel(thread_id, run["run_id"], wait=True)

    assert client.threads.get_state(thread_id)["next"] == ["tools"]
    assert goes_on(client, thread_id, "anthropic", config=KEEP)[2] == "tool"


def test_a_rollback_keeps_nothing(client, thread_id, replying):
    with replying("openai_chat", action="rollback"):
        pass

    assert client.threads.get_history(thread_id) == []


@pytest.mark.parametrize("meanwhile", ["rollback", "delete"])
def test_it_is_not_left_by_a_run_that_goes_while_it_is_stored(
    client, thread_id, replying, provider, provider_deployment, meanwhile
):
    with replying("slow_to_rebuild", action=None) as run:
        client.runs.cancel(thread_id, run.id)
        eventually(lambda: f"Slow{run.id}" in provider.released)
        if meanwhile == "rollback":
            client.runs.cancel(thread_id, run.id, action="rollback")
        else:
            client.threads.delete(thread_id)
            client.threads.create(thread_id=thread_id)
        provider.released[f"Slow{run.id}"].set()

    assert goes_on(client, thread_id, "openai_chat") == ["human", "ai"]


def test_it_is_off_unless_asked_for_and_a_run_overrides_its_assistant(client, thread_id, replying):
    keeper = client.assistants.create("openai_chat", config=KEEP)["assistant_id"]
    refusing = {"configurable": {"keep_stopped_answer": False}}
    for assistant, config in [("openai_chat", None), (keeper, refusing), (keeper, None)]:
        with replying(assistant, config=config):
            pass

    assert kinds(client.threads.get_state(thread_id)["values"]) == ["human"] * 3 + ["ai"]


def test_a_state_without_messages_is_left_as_it_was(client, thread_id, replying):
    with replying("no_messages", {"question": QUESTION}) as run:
        pass

    state = client.threads.get_state(thread_id)
    assert (state["values"], state["next"]) == ({"question": QUESTION}, ["answer"])
    assert client.runs.get(thread_id, run.id)["status"] == "interrupted"


def test_it_stays_on_the_event_protocol(client, http):
    wire, text = Wire(http), ""
    run_id = wire.start("anthropic", said(QUESTION), config=KEEP)
    with wire.listening("messages") as events:
        while text != SO_FAR:
            data = next(events)["params"]["data"]
            text += data.get("delta", {}).get("text", "")
    client.runs.cancel(wire.thread_id, run_id, wait=True)

    assert last(client, wire.thread_id) == (data["message_id"], SO_FAR)


def test_the_option_must_be_true_or_false(http, thread_id):
    config = {"configurable": {"keep_stopped_answer": "please"}}
    for given in ({"config": config}, config["configurable"]):
        reply = http.post(f"/threads/{thread_id}/runs", json={"assistant_id": "anthropic"} | given)
        assert reply.status_code == 422 and "keep_stopped_answer" in reply.text


def test_the_config_can_make_runs_keep_stopped_answers(configure):
    configure(runs={"keep_stopped_answer": True})
    runs = [Run(kwargs={"keep_stopped_answer": wish}) for wish in (None, False)]
    for run in runs:
        run.config = {"configurable": {}}

    assert list(map(replies.are_kept, runs)) == [True, False]
