"""A request in the API process: its ids, and what the host's first three hooks make of it."""

import re
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import orjson
from django.conf import settings
from rest_framework.request import Request
from starlette import requests

from agentserver.api.errors import BadRequest, Invalid
from agentserver.api.parsers import parse_json
from agentserver.background import eventloop
from agentserver.encoding import Json, storable
from agentserver.graphs import headers
from agentserver.protocols.invocations import answers, hosts
from agentserver.protocols.invocations.hooks import Hooks
from agentserver.protocols.invocations.sessions import Turn
from threads import derived

ID = re.compile(r"[A-Za-z0-9_.:-]{1,256}")


@dataclass(frozen=True)
class RequestIds:
    """The ids that a request carries, which hooks find on `request.state`."""

    session_id: str
    invocation_id: str
    user_id: str
    call_id: str | None


class _HookRequest(requests.Request):
    """The Starlette request that hooks get. Its JSON is parsed within the server's limits."""

    def __init__(self, request: Any, state: Json) -> None:
        super().__init__({**request.scope, "state": {**request.scope.get("state", {}), **state}})
        self._body = request.body

    async def json(self) -> Any:
        if not hasattr(self, "_json"):
            try:
                self._json = parse_json(self._body)
            except Invalid as error:
                raise ValueError(error.detail) from None
        return self._json


def session_id(request: Request) -> str:
    named = request.query_params.get("agent_session_id") or settings.INVOCATIONS_SESSION_ID
    return named or str(uuid4())


def invocation_id(request: Request) -> str:
    chosen = request.headers.get("x-agent-invocation-id", "")
    return chosen if ID.fullmatch(chosen) else str(uuid4())


def header(request: Request, name: str) -> str | None:
    return storable(request.headers.get(name, "")) or None


def parse_turn(
    request: Request, names: RequestIds, graph_id: str, assistant_id: str
) -> tuple[Turn, bool]:
    """The turn that a request asks for, and whether it is to run in the background."""
    thread_id = derived.thread_id(graph_id, names.user_id, names.session_id)
    given = _HookRequest(request, {**vars(names), "thread_id": str(thread_id)})
    try:
        host = hosts.hooks_for(graph_id)
        message, stream, background, previous = eventloop.call(_parsed(host, given))
        _check(host, message, stream=stream, background=background)
        config = _storable(host.build_runnable_config(given))
    except ValueError as error:
        raise BadRequest(str(error)) from None
    from_headers = headers.for_graph(given.scope["headers"])
    config["configurable"] = {**from_headers, **config.get("configurable", {})}
    if (key := config["configurable"].get("thread_id")) not in (None, str(thread_id)):
        thread_id = derived.thread_id(graph_id, names.user_id, str(key))
    task_input = {**vars(names), "message": message, "stream": stream}
    steers = host.options.steerable_conversations
    return Turn(assistant_id, thread_id, task_input, config, previous, steers), background


async def _parsed(host: Hooks, request: requests.Request) -> tuple[Any, bool, bool, str | None]:
    message, stream = await host.parse_request(request)
    return message, stream, *await host.parse_execution_options(request, stream=stream)


def _check(host: Hooks, message: Any, *, stream: bool, background: bool) -> None:
    if isinstance(message, list):
        answers.check(message)
    if background and stream:
        raise ValueError("Send background or stream, not both.")
    if background and not host.options.resilient_background:
        raise ValueError("background: This server has resilient_background turned off.")


def _storable(config: Any) -> Json:
    """Check that a hook's config is JSON. Our own codec would turn objects into text."""
    try:
        return orjson.loads(orjson.dumps(config))
    except TypeError as error:
        advice = "build_runnable_config must give JSON. Add objects in build_task_runnable_config"
        raise TypeError(f"{advice}: {error}") from None
