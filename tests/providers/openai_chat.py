"""OpenAI's Chat Completions API."""

from openai.types import chat

from tests.providers import model
from tests.providers.model import INPUT_TOKENS, OUTPUT_TOKENS, Refused, pieces

WHOLE, EVENT = chat.ChatCompletion, chat.ChatCompletionChunk
_USAGE = {
    "prompt_tokens": INPUT_TOKENS,
    "completion_tokens": OUTPUT_TOKENS,
    "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
}
_PARTS = {
    "text": chat.ChatCompletionContentPartTextParam,
    "image_url": chat.ChatCompletionContentPartImageParam,
}


def error(message):
    kind = "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": None}}


def read(request):
    prompt, open_calls = model.Prompt(), set()
    for message in request["messages"]:
        if message["role"] == "tool":
            if message["tool_call_id"] not in open_calls:
                raise Refused("A message with role 'tool' must answer a preceding tool call")
            open_calls.remove(message["tool_call_id"])
            prompt.results.append(message["content"])
            continue
        _refuse_open(open_calls)
        open_calls = {call["id"] for call in message.get("tool_calls", ())}
        for part in model.parts(message["content"]):
            model.refuse_unknown_fields(part, _PARTS[part["type"]])
            if part["type"] == "image_url":
                prompt.take_image(part["image_url"]["url"])
            elif message["role"] == "user":
                prompt.take_text(part["text"])
    _refuse_open(open_calls)
    return prompt


def _refuse_open(calls):
    if calls:
        raise Refused(f"These tool_call_ids did not have response messages: {sorted(calls)}")


def _envelope(kind):
    return {"id": model.new_id("chatcmpl"), "object": kind, "created": 1, "model": "gpt-5"}


def _call(call_id, arguments):
    function = {"name": "forecast", "arguments": arguments}
    return {"id": call_id, "type": "function", "function": function}


def _finish_reason(reply):
    return "tool_calls" if reply.calls else "stop"


def _usage(reply):
    return {**_USAGE, "prompt_tokens_details": {"cached_tokens": reply.cached}}


def whole(reply):
    message = {"role": "assistant", "content": reply.text or None, "refusal": None}
    if reply.calls:
        message["tool_calls"] = [_call(*each) for each in reply.calls.items()]
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(reply)}
    return {**_envelope("chat.completion"), "choices": [choice], "usage": _usage(reply)}


def events(reply):
    envelope = _envelope("chat.completion.chunk")

    def chunk(finish_reason=None, **delta):
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return {**envelope, "choices": [choice], "usage": None}

    yield chunk(role="assistant", content=None if reply.calls else "")
    for piece in pieces(reply.text):
        yield chunk(content=piece)
    for index, (call_id, arguments) in enumerate(reply.calls.items()):
        yield chunk(tool_calls=[{"index": index, **_call(call_id, "")}])
        for piece in pieces(arguments):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}])
    yield chunk(_finish_reason(reply))
    if "gateway" in reply.text:  # Some send the finish a second time.
        yield chunk(_finish_reason(reply))
    yield {**envelope, "choices": [], "usage": _usage(reply)}
