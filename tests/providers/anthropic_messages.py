"""Anthropic's Messages API."""

import json

from anthropic import types

from tests.providers import model
from tests.providers.model import THOUGHT, Refused, pieces

WHOLE, EVENT = types.Message, types.RawMessageStreamEvent
REDACTED = model.signature("what the provider keeps to itself")
_BLOCKS = {
    "text": types.TextBlockParam,
    "image": types.ImageBlockParam,
    "thinking": types.ThinkingBlockParam,
    "redacted_thinking": types.RedactedThinkingBlockParam,
    "tool_use": types.ToolUseBlockParam,
    "tool_result": types.ToolResultBlockParam,
}
_THINKING = [
    {"type": "thinking", "thinking": THOUGHT, "signature": model.signature(THOUGHT)},
    {"type": "redacted_thinking", "data": REDACTED},
]


def error(message):
    return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}


def read(request):
    prompt, open_calls = model.Prompt(), set()
    for message in request["messages"]:
        blocks = model.parts(message["content"])
        if (
            message["role"] == "assistant"
            and blocks[:2] != _THINKING
            and not model.was_stopped(blocks)
        ):
            raise Refused("`thinking` or `redacted_thinking` blocks cannot be modified")
        for block in blocks:
            model.refuse_unknown_fields(block, _BLOCKS[block["type"]])
            if block["type"] == "tool_result":
                if block["tool_use_id"] not in open_calls:
                    raise Refused("unexpected `tool_use_id` found in `tool_result` blocks")
                open_calls.remove(block["tool_use_id"])
                prompt.results += [part["text"] for part in model.parts(block["content"])]
                continue
            _refuse_open(open_calls)
            if block["type"] == "image":
                prompt.take_image(block["source"]["data"])
            elif message["role"] == "user":
                prompt.take_text(block["text"])
        _refuse_open(open_calls)
        open_calls = {block["id"] for block in blocks if block["type"] == "tool_use"}
    _refuse_open(open_calls)
    return prompt


def _refuse_open(calls):
    if calls:
        raise Refused(f"`tool_use` ids were found without `tool_result` blocks: {sorted(calls)}")


def whole(reply):
    calls = [
        {"type": "tool_use", "id": call_id, "name": "forecast", "input": json.loads(arguments)}
        for call_id, arguments in reply.calls.items()
    ]
    return {
        "id": model.new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": "claude-sonnet-4-5",
        "content": [
            *_THINKING,
            *([{"type": "text", "text": reply.text}] if reply.text else []),
            *calls,
        ],
        "stop_reason": "tool_use" if calls else "end_turn",
        "stop_sequence": None,
        "usage": {
            "input_tokens": model.INPUT_TOKENS - reply.cached,
            "cache_read_input_tokens": reply.cached,
            "output_tokens": model.OUTPUT_TOKENS,
        },
    }


def events(reply):
    message = whole(reply)
    unused = {**message["usage"], "output_tokens": 0}
    empty = {**message, "content": [], "stop_reason": None, "usage": unused}
    yield {"type": "message_start", "message": empty}
    for index, block in enumerate(message["content"]):
        start, deltas = _in_pieces(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | start}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": stop, "usage": message["usage"]}
    yield {"type": "message_stop"}


def _in_pieces(block):
    """The fields with which a block starts, and the deltas that fill them."""

    def deltas(kind, name, texts):
        return [{"type": f"{kind}_delta", name: text} for text in texts]

    match block["type"]:
        case "text":
            return {"text": ""}, deltas("text", "text", pieces(block["text"]))
        case "thinking":
            thinking = deltas("thinking", "thinking", pieces(block["thinking"]))
            signed = deltas("signature", "signature", [block["signature"]])
            return {"thinking": "", "signature": ""}, thinking + signed
        case "tool_use":
            arguments = ["", *pieces(json.dumps(block["input"]))]
            return {"input": {}}, deltas("input_json", "partial_json", arguments)
    return {}, []
