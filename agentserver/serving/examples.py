"""A minimal example for each route of the OpenAPI document, and where a newcomer starts.

A body whose fields are all optional needs no entry here: its example is `{}`.
"""

from typing import Any

from agentserver import project
from agentserver.encoding import Json

START = "start here"
FIRST_STEPS = (
    ("post", "/assistants/search"),
    ("post", "/threads"),
    ("post", "/threads/{thread_id}/runs/wait"),
    ("get", "/threads/{thread_id}/state"),
)
PLACEHOLDERS = {
    name: f"eeeeeeee-eeee-4eee-8eee-{number:012}"
    for number, name in enumerate(
        ("thread_id", "run_id", "assistant_id", "cron_id", "checkpoint_id", "invocation_id"), 1
    )
}
"""For ids that only the server can give. `/docs` puts in the latest one that was made there."""

_INTRODUCTION = """\
**Start here.** Open each of the first four routes in turn, and choose *Try it out* and *Execute*.
They list your assistants, create a thread, run `{graph}` on it, and read the result.

Every route has an example. On this page, an id that begins with `eeeeeeee` stands for the thread,
run, assistant, cron, checkpoint or invocation that you made here last. The examples send a chat
message, so if your graph takes other input, see `GET /assistants/{{assistant_id}}/schemas`.
"""
_RESOURCES = ("threads", "runs", "assistants", "crons", "store")
_NEEDED_IN_PRACTICE = ("namespace", "assistant_id", "score")
# These change an assistant, so their example must not name a graph's default one.
_OWN_ASSISTANT = {
    ("patch", "/assistants/{assistant_id}"),
    ("delete", "/assistants/{assistant_id}"),
    ("post", "/assistants/{assistant_id}/latest"),
}


def add_to(document: Json) -> None:
    """Give the built-in routes their examples, and put the first steps first."""
    graph = next(iter(project.current().graphs), "agent")
    bodies, paths = _bodies(graph), document["paths"]
    for path, methods in paths.items():
        for method, operation in methods.items():
            own = {} if (method, path) in _OWN_ASSISTANT else {"assistant_id": graph}
            _add_parameters(operation, PLACEHOLDERS | _parameters(path, graph) | own)
            if body := operation.get("requestBody", {}).get("content", {}).get("application/json"):
                body["example"] = bodies.get(path.removeprefix("/threads/{thread_id}"), {})
                body["example"] = bodies.get(f"{method} {path}", body["example"])
    steps = [(method, path) for method, path in FIRST_STEPS if path in paths]
    for method, path in steps:
        paths[path][method]["tags"] = [*paths[path][method]["tags"], START]
    used = {tag for item in paths.values() for each in item.values() for tag in each["tags"]}
    document["paths"] = {path: paths[path] for _, path in steps} | paths
    document["tags"] = [{"name": name} for name in (START, *_RESOURCES) if name in used]
    document["info"]["description"] = _INTRODUCTION.format(graph=graph)
    document["x-placeholders"] = PLACEHOLDERS


def _add_parameters(operation: Json, values: Json) -> None:
    for parameter in operation.get("parameters", ()):
        is_needed = parameter.get("required") or parameter["name"] in _NEEDED_IN_PRACTICE
        if is_needed and parameter["name"] in values:
            parameter["example"] = values[parameter["name"]]


def _parameters(path: str, graph: str) -> Json:
    if path.startswith("/ui/"):
        bundles = project.current().document.get("ui") or [graph]
        return {"key": next(iter(bundles)), "file": "entrypoint.js"}
    if path.startswith("/feedback/"):
        return {"token": "from-a-feedback-event", "score": 1}
    return {"namespace": "examples", "key": "greeting"}


def _bodies(graph: str) -> dict[str, Any]:
    """By method and path, or by the path after `/threads/{thread_id}` or without it."""
    chat = {"messages": [{"role": "user", "content": "Hello"}]}
    run = {"assistant_id": graph, "input": chat}
    item = {"namespace": ["examples"], "key": "greeting"}
    message = {"messageId": "1", "role": "user", "parts": [{"kind": "text", "text": "Hello"}]}
    rpc, thread_id = {"jsonrpc": "2.0", "id": 1}, PLACEHOLDERS["thread_id"]
    starts = ("/runs", "/runs/wait", "/runs/stream")
    return {
        **dict.fromkeys(starts, run),
        **{
            f"post /threads/{{thread_id}}{each}": run | {"if_not_exists": "create"}
            for each in starts
        },
        "/runs/batch": [run],
        "/runs/cancel": {"thread_id": thread_id, "run_ids": [PLACEHOLDERS["run_id"]]},
        "/runs/crons": {**run, "schedule": "0 9 * * *", "enabled": False},
        "/runs/crons/{cron_id}": {"schedule": "30 9 * * *"},
        "/assistants": {"graph_id": graph, "name": "Example"},
        "/assistants/{assistant_id}": {"description": "Made by the example."},
        "/assistants/{assistant_id}/latest": {"version": 1},
        "/threads/prune": {"thread_ids": [thread_id], "strategy": "keep_latest"},
        "patch /threads/{thread_id}": {"metadata": {"topic": "greetings"}},
        "patch /threads/{thread_id}/state": {"metadata": {"topic": "greetings"}},
        "/state": {"values": chat},
        "/state/checkpoint": {"checkpoint_id": PLACEHOLDERS["checkpoint_id"]},
        "/commands": {"id": 1, "method": "run.start", "params": run},
        "/stream/events": {"channels": ["values"]},
        "put /store/items": {**item, "value": {"text": "Hello"}},
        "delete /store/items": item,
        "/feedback/tokens/{token}": {"score": 1},
        "/invocations": {"message": "Hello"},
        "/assistants/{assistant_id}/invocations": {"message": "Hello"},
        "/mcp": {**rpc, "method": "tools/list"},
        "/a2a/{assistant_id}": {**rpc, "method": "message/send", "params": {"message": message}},
        "/ui/{key}": {"name": "example"},
    }
