"""Tool calls, thinking and images, through the providers' real clients."""

import json
import random
from base64 import b64encode
from collections import defaultdict

import pytest
from langchain_core.messages import AIMessageChunk

from tests.protocols.events.wire import Wire, data
from tests.providers import model
from tests.providers.support import answer, kinds, said, text_of

QUESTION = said("weather Oslo Tromsø")
REPORT = "Forecast: rain in Oslo, rain in Tromsø"
ARGUMENTS = [{"city": "Oslo"}, {"city": "Tromsø"}]
SIGNATURE = model.signature(model.THOUGHT)

thinking_agents = pytest.mark.parametrize("agent", ["openai_responses", "anthropic"])


def streamed(client, thread_id, agent, mode, **options):
    parts = list(client.runs.stream(thread_id, agent, stream_mode=mode, **options))
    assert [part.data for part in parts if part.event == "error"] == []
    return parts


def stored(client, thread_id):
    return client.threads.get_state(thread_id)["values"]


def thought(message):
    block = message["content"][0]
    if block["type"] == "thinking":
        return block["thinking"], block["signature"]
    return block["summary"][0]["text"], block["encrypted_content"]


def test_streamed_chunks_add_up_to_the_stored_messages(client, thread_id, agent):
    chunks = defaultdict(list)
    for part in streamed(client, thread_id, agent, "messages-tuple", input=QUESTION):
        if part.event == "messages" and part.data[0]["type"] == "AIMessageChunk":
            chunks[part.data[0]["id"]].append(AIMessageChunk(**part.data[0]))

    values = stored(client, thread_id)
    assert kinds(values) == ["human", "ai", "tool", "tool", "ai"]
    calling, reporting = values["messages"][1], values["messages"][4]
    assert [call["args"] for call in calling["tool_calls"]] == ARGUMENTS
    assert text_of(reporting) == REPORT
    assert calling["usage_metadata"]["total_tokens"] == model.INPUT_TOKENS + model.OUTPUT_TOKENS
    assert list(chunks) == [calling["id"], reporting["id"]]
    for message in (calling, reporting):
        first, *rest = chunks[message["id"]]
        whole = first + rest
        assert len(rest) > 5
        assert (whole.content, whole.tool_calls) == (message["content"], message["tool_calls"])


def test_partial_messages_grow_into_the_stored_ones(client, thread_id, agent):
    parts = streamed(client, thread_id, agent, "messages", input=QUESTION)

    partials = [part.data[0] for part in parts if part.event == "messages/partial"]
    arguments = [call["args"] for each in partials for call in each["tool_calls"]]
    assert {} in arguments
    last = {each["id"]: (each["content"], each["tool_calls"]) for each in partials}
    replies = [each for each in stored(client, thread_id)["messages"] if each["type"] == "ai"]
    assert last == {each["id"]: (each["content"], each["tool_calls"]) for each in replies}


def test_callback_events_carry_the_models_chunks(client, thread_id, agent):
    events = [part.data for part in streamed(client, thread_id, agent, "events", input=QUESTION)]

    chunks = [e["data"]["chunk"] for e in events if e.get("event") == "on_chat_model_stream"]
    assert "".join(map(text_of, chunks)) == REPORT
    fragments = [call["args"] for chunk in chunks for call in chunk["tool_call_chunks"]]
    assert "".join(fragments) == "".join(map(json.dumps, ARGUMENTS))


def test_the_event_protocol_gives_whole_blocks_and_a_thread_that_can_go_on(client, http, agent):
    wire = Wire(http)
    wire.finish(agent, QUESTION)

    events = data(wire.heard("completed", "messages"), "messages")
    blocks = [each["content"] for each in events if each["event"] == "content-block-finish"]
    assert [block["args"] for block in blocks if block["type"] == "tool_call"] == ARGUMENTS
    assert [block["text"] for block in blocks if block["type"] == "text"][-1] == REPORT
    assert answer(client.runs.wait(wire.thread_id, agent, input=said("bye"))) == "You said: bye"


@thinking_agents
@pytest.mark.parametrize("mode", ["values", "messages-tuple"])
def test_signed_thinking_comes_back_from_a_checkpoint(client, thread_id, agent, mode):
    streamed(client, thread_id, agent, mode, input=said("weather Private"))
    assert thought(stored(client, thread_id)["messages"][1]) == (model.THOUGHT, SIGNATURE)

    resumed = client.runs.wait(thread_id, agent, command={"resume": "fog"})

    assert answer(resumed) == "Forecast: fog"


@thinking_agents
def test_signed_thinking_survives_a_copy_and_a_trip_through_the_client(client, thread_id, agent):
    streamed(client, thread_id, agent, "messages-tuple", input=QUESTION)
    history = client.threads.get(thread_id)["values"]["messages"]
    copied = client.threads.copy(thread_id)["thread_id"]
    client.threads.update_state(thread_id, {"messages": history})
    resent = {"messages": [*history, *said("bye")["messages"]]}

    for target, given in [(copied, said("bye")), (thread_id, said("bye")), (None, resent)]:
        values = client.runs.wait(target, agent, input=given)
        assert (len(values["messages"]), answer(values)) == (7, "You said: bye")


@thinking_agents
def test_the_mock_refuses_thinking_that_was_changed(client, agent):
    history = client.runs.wait(None, agent, input=said("hello"))["messages"]
    changed = json.loads(json.dumps(history).replace(SIGNATURE, SIGNATURE.lower()))

    with pytest.raises(Exception, match="cannot be modified|could not be verified"):
        client.runs.wait(None, agent, input={"messages": [*changed, *said("bye")["messages"]]})


def test_images_reach_the_model_in_this_turn_and_the_next(client, thread_id, agent):
    images = [b"\x89PNG\r\n\x1a\n" + random.Random(size).randbytes(size) for size in (9, 2**21)]
    small, large = (b64encode(image).decode() for image in images)
    content = [
        {"type": "text", "text": "look"},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{small}"}},
        {"type": "image", "base64": large, "mime_type": "image/png"},
    ]
    seen = " ".join(map(model.fingerprint, images))

    parts = streamed(client, thread_id, agent, ["values", "messages-tuple"], input=said(content))
    later = client.runs.wait(thread_id, agent, input=said("again"))

    assert answer([p.data for p in parts if p.event == "values"][-1]) == f"You said: look {seen}"
    assert answer(later) == f"You said: again {seen}"
    assert later["messages"][0]["content"] == content
