"""The A2A endpoint and agent cards."""

from collections.abc import Callable
from contextlib import aclosing
from typing import ClassVar

from django.conf import settings
from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from rest_framework.request import Request

from agentserver.api.errors import BadRequest
from agentserver.api.responses import reply
from agentserver.api.serializers import Options, Text, validated
from agentserver.api.views import ApiView, endpoint
from agentserver.encoding import Json
from agentserver.protocols import conversation, jsonrpc
from agentserver.protocols.a2a import dialects, listing, reports, requests, security, tasks
from agentserver.protocols.a2a.tasks import Task
from agentserver.protocols.jsonrpc import Results, RpcError, RpcView
from assistants import operations as assistants
from assistants.models import Assistant
from runs.streams import following, results
from runs.views import origin_of

_NO_PUSH = "Push notifications are not offered. Stream the task, or poll it."


class AgentCard(ApiView):
    @endpoint(tags=["a2a"], operation_id="a2a_agent_card")
    def get(self, request: Request, assistant_id: str) -> HttpResponse:
        """Describe an assistant as an A2A agent."""
        return reply(_card(self, assistant_id))


class CardQuery(Options):
    assistant_id = Text(required=False, help_text="Defaults to DEFAULT_A2A_ASSISTANT_ID.")


class RootCard(ApiView):
    @endpoint(query=CardQuery, tags=["a2a"], operation_id="a2a_root_agent_card")
    def get(self, request: Request, query: Json) -> HttpResponse:
        """Describe the named assistant, or the default one, as an A2A agent."""
        if not (reference := query.get("assistant_id") or settings.DEFAULT_A2A_ASSISTANT_ID):
            raise BadRequest("Name an assistant_id in the query, or set DEFAULT_A2A_ASSISTANT_ID.")
        return reply(_card(self, reference))


class A2aEndpoint(RpcView):
    malformed_status: ClassVar[int] = 200

    @endpoint(request=OpenApiTypes.OBJECT, tags=["a2a"])
    def post(self, request: Request, assistant_id: str) -> HttpResponse:
        """A2A over JSON-RPC. Its version is 0.3 or 1.0, as `A2A-Version` or the method says."""
        call = self.parse_call()
        if self.call_id is None:
            raise RpcError(jsonrpc.INVALID_REQUEST, "id: This field is required.")
        method: str = call["method"]
        version = request.headers.get("A2A-Version") or request.GET.get("A2A-Version", "")
        self._is_v1 = dialects.is_v1(method, version)
        handle = self._handler(dialects.V1_METHODS.get(method, method))
        return handle(assistants.runnable(self.caller, assistant_id), call["params"])

    def _handler(self, method: str) -> Callable[[Assistant, Json], HttpResponse]:
        handlers = {
            "message/send": self._send,
            "message/stream": self._stream,
            "tasks/get": self._get,
            "tasks/list": self._list,
            "tasks/cancel": self._cancel,
            "tasks/resubscribe": self._subscribe,
        }
        if method in handlers:
            return handlers[method]
        if method.startswith("tasks/pushNotificationConfig/"):
            raise RpcError(tasks.NO_PUSH_NOTIFICATIONS, _NO_PUSH)
        if method == "agent/getAuthenticatedExtendedCard":
            raise RpcError(tasks.NO_EXTENDED_CARD, "There is only the one agent card.")
        raise RpcError(jsonrpc.METHOD_NOT_FOUND, f"There is no method {method!r}.")

    def _send(self, assistant: Assistant, params: Json) -> HttpResponse:
        task, wanted = self._start(assistant, params, "updates")
        if wanted.get("returnImmediately") or not wanted.get("blocking", True):
            return self.result(self._event(reports.unfinished_json(task)))
        return self.result_later(self._events(self._ended(task, wanted.get("historyLength"))))

    def _stream(self, assistant: Assistant, params: Json) -> HttpResponse:
        return self._follow(self._start(assistant, params, "messages-tuple")[0])

    def _get(self, assistant: Assistant, params: Json) -> HttpResponse:
        given = validated(requests.TaskParams, params)
        task = tasks.find(self.caller, assistant, given["id"])
        shown = reports.task_json(task, self.caller.user, given.get("historyLength"))
        return self.result(self._bare(shown))

    def _list(self, assistant: Assistant, params: Json) -> HttpResponse:
        given = validated(requests.ListParams, params)
        return self.result(self._bare(listing.page(self.caller, assistant, given)))

    def _cancel(self, assistant: Assistant, params: Json) -> HttpResponse:
        task = tasks.find(self.caller, assistant, validated(requests.TaskParams, params)["id"])
        return self.result_later(self._stopped(tasks.cancel(self.caller, task)))

    def _subscribe(self, assistant: Assistant, params: Json) -> HttpResponse:
        task = tasks.find(self.caller, assistant, validated(requests.TaskParams, params)["id"])
        if not task.run.finished:
            return self._follow(task)
        current = reports.task_json(task, self.caller.user)
        # Version 0.3 leaves this open, so its late clients still get the result.
        if self._is_v1 and current["status"]["state"] != "input-required":
            raise RpcError(tasks.UNSUPPORTED, f"Task {task.id} has ended. Read it with GetTask.")
        return self.result_stream(self._events(reports.updates_at_rest(task, current)))

    def _start(self, assistant: Assistant, params: Json, stream_mode: str) -> tuple[Task, Json]:
        given = validated(requests.SendParams, params)
        if given["configuration"].keys() & {"pushNotificationConfig", "taskPushNotificationConfig"}:
            raise RpcError(tasks.NO_PUSH_NOTIFICATIONS, _NO_PUSH)
        origin = origin_of(self, "a2a", assistant.pk, params)
        task = tasks.send(self.caller, assistant, given, origin, stream_mode)
        return task, given["configuration"]

    def _follow(self, task: Task) -> HttpResponse:
        events = following.run_from_start(task.run)
        return self.result_stream(self._events(reports.updates(task, events, self.caller.user)))

    async def _ended(self, task: Task, history_length: int | None) -> Results:
        yield await reports.wait_for_end(task, self.caller.user, history_length)

    async def _stopped(self, task: Task) -> Results:
        async for _ in results.once_stopped(task.run.thread_id, task.run.pk):
            yield self._bare(await reports.wait_for_end(task, self.caller.user))

    async def _events(self, events: Results) -> Results:
        async with aclosing(events):
            async for event in events:
                yield self._event(event)

    def _event(self, event: Json) -> Json:
        return dialects.event_to_v1(event) if self._is_v1 else event

    def _bare(self, task: Json) -> Json:
        return dialects.to_v1(task) if self._is_v1 else task


def _card(view: ApiView, reference: str) -> Json:
    """An assistant's agent card. It has both versions' fields, since a client cannot choose."""
    assistant = assistants.runnable(view.caller, reference)
    url = f"{settings.PUBLIC_URL or origin_of(view).base_url}/a2a/{assistant.pk}"
    about = {"name": assistant.name, "description": conversation.description(assistant)}
    modes = ["text/plain", "application/json"]
    return {
        **about,
        "version": str(assistant.version),
        "url": url,
        "protocolVersion": "0.3.0",
        "preferredTransport": "JSONRPC",
        "supportedInterfaces": [
            {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": version}
            for version in dialects.VERSIONS
        ],
        "capabilities": {"streaming": True, "pushNotifications": False},
        "defaultInputModes": modes,
        "defaultOutputModes": modes,
        "skills": [{"id": assistant.pk, **about, "tags": [assistant.graph_id]}],
        **security.card_fields(),
    }
