"""OpenAI's Responses API, with `store=False`, so that the client must send reasoning back."""

from openai.types import responses

from tests.providers import model, openai_chat
from tests.providers.model import INPUT_TOKENS, OUTPUT_TOKENS, THOUGHT, Refused, pieces

WHOLE, EVENT = responses.Response, responses.ResponseStreamEvent
error = openai_chat.error

_SUMMARY = {"type": "summary_text", "text": THOUGHT}
_REASONING = {"summary": [_SUMMARY], "encrypted_content": model.signature(THOUGHT)}


def read(request):
    prompt, open_calls, reasoned = model.Prompt(), set(), False
    for item in request["input"]:
        kind = item.get("role") or item["type"]
        if kind == "reasoning":
            model.refuse_unknown_fields(item, responses.ResponseReasoningItemParam)
            if {name: item.get(name) for name in _REASONING} != _REASONING:
                raise Refused("The encrypted content of a reasoning item could not be verified")
        elif kind == "assistant" and "id" not in item and model.was_stopped(item["content"]):
            pass
        elif kind in ("function_call", "assistant") and not reasoned:
            raise Refused(f"A {kind} item was provided without its required 'reasoning' item")
        elif kind == "function_call":
            model.refuse_unknown_fields(item, responses.ResponseFunctionToolCallParam)
            open_calls.add(item["call_id"])
        elif kind == "function_call_output":
            if item["call_id"] not in open_calls:
                raise Refused(f"No tool call found for function call output {item['call_id']}")
            open_calls.remove(item["call_id"])
            prompt.results.append(item["output"])
        elif kind == "user":
            for part in model.parts(item["content"], "input_text"):
                if part["type"] == "input_image":
                    prompt.take_image(part["image_url"])
                else:
                    prompt.take_text(part["text"])
        reasoned = kind in ("reasoning", "function_call")
    if open_calls:
        raise Refused(f"No tool output found for function calls {sorted(open_calls)}")
    return prompt


def whole(reply):
    def item(prefix, kind, **fields):
        return {"id": model.new_id(prefix), "type": kind, **fields}

    calls = [
        item("fc", "function_call", call_id=id, name="forecast", arguments=text, status="completed")
        for id, text in reply.calls.items()
    ]
    text = {"type": "output_text", "text": reply.text, "annotations": []}
    message = item("msg", "message", role="assistant", content=[text], status="completed")
    return {
        "id": model.new_id("resp"),
        "object": "response",
        "created_at": 1,
        "model": "gpt-5",
        "status": "completed",
        "output": [
            item("rs", "reasoning", **_REASONING),
            *([message] if reply.text else []),
            *calls,
        ],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": INPUT_TOKENS,
            "input_tokens_details": {"cached_tokens": reply.cached, "cache_write_tokens": 0},
            "output_tokens": OUTPUT_TOKENS,
            "output_tokens_details": {"reasoning_tokens": 3},
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        },
    }


def events(reply):
    for number, (kind, fields) in enumerate(_steps(whole(reply))):
        yield {"type": f"response.{kind}", "sequence_number": number, **fields}


def _steps(response):
    begun = {**response, "status": "in_progress", "output": [], "usage": None}
    yield "created", {"response": begun}
    yield "in_progress", {"response": begun}
    for index, item in enumerate(response["output"]):
        empty, steps = _ITEMS[item["type"]]
        yield "output_item.added", {"output_index": index, "item": item | empty}
        for kind, fields in steps(item):
            yield kind, {"output_index": index, "item_id": item["id"], **fields}
        yield "output_item.done", {"output_index": index, "item": item}
    yield "completed", {"response": response}


def _reasoning_steps(_):
    at = {"summary_index": 0}
    yield "reasoning_summary_part.added", {**at, "part": _SUMMARY | {"text": ""}}
    for piece in pieces(THOUGHT):
        yield "reasoning_summary_text.delta", {**at, "delta": piece}
    yield "reasoning_summary_text.done", {**at, "text": THOUGHT}
    yield "reasoning_summary_part.done", {**at, "part": _SUMMARY}


def _call_steps(item):
    for piece in pieces(item["arguments"]):
        yield "function_call_arguments.delta", {"delta": piece}
    yield "function_call_arguments.done", {"arguments": item["arguments"], "name": item["name"]}


def _message_steps(item):
    at, [part] = {"content_index": 0}, item["content"]
    yield "content_part.added", {**at, "part": part | {"text": ""}}
    for piece in pieces(part["text"]):
        yield "output_text.delta", {**at, "delta": piece, "logprobs": []}
    yield "output_text.done", {**at, "text": part["text"], "logprobs": []}
    yield "content_part.done", {**at, "part": part}


_ITEMS = {
    "reasoning": ({"summary": [], "encrypted_content": None}, _reasoning_steps),
    "function_call": ({"arguments": "", "status": "in_progress"}, _call_steps),
    "message": ({"content": [], "status": "in_progress"}, _message_steps),
}
