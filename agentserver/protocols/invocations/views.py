"""API views that start, read and cancel invocations."""

import re
import secrets
from dataclasses import replace
from functools import partial
from typing import Any

from django.conf import settings
from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema, inline_serializer
from rest_framework import serializers
from rest_framework.request import Request

from agentserver.api.errors import BadRequest, NotFound, describe_error
from agentserver.api.responses import LaterResponse, LiveResponse, reply
from agentserver.api.serializers import Anything
from agentserver.api.views import ApiView
from agentserver.auth.callers import User
from agentserver.protocols.invocations import hosts, parsing, records, replies, results, sessions
from agentserver.protocols.invocations.parsing import ID
from assistants import operations as assistants
from runs.streams import following

_INVOCATION, _SESSION = "x-agent-invocation-id", "x-agent-session-id"
_TRACE_PARENT = re.compile("[0-9a-f]{2}-([0-9a-f]{32})-.*")
_REQUEST_ID = re.compile("[ -~]{1,256}")

_BODY = inline_serializer(
    "InvocationRequest",
    {
        "message": Anything(help_text="Text, or a list of answers to interrupts."),
        "stream": serializers.BooleanField(default=False),
        "background": serializers.BooleanField(default=False),
        "previous_invocation_id": serializers.CharField(required=False),
    },
)
_ERROR = inline_serializer("InvocationError", {"error": serializers.CharField()})
_REPLIES = {200: OpenApiTypes.OBJECT, "4XX": _ERROR}
_schema = partial(extend_schema, tags=["invocations"], request=None, responses=_REPLIES)


class InvocationsView(ApiView):
    """Answers in the protocol's error shape, with its ids on every reply."""

    def default_ids(self, request: Request, **path: str) -> dict[str, str]:
        return {_INVOCATION: path.get("invocation_id", "")}

    def initial(self, request: Request, *args: Any, **path: Any) -> None:
        self.ids = self.default_ids(request, **path)
        super().initial(request, *args, **path)
        named = parsing.header(request, "x-agent-user-id") if settings.TRUST_USER_HEADER else None
        if named and not (self.caller.user or self.caller.rules):
            self.caller = replace(self.caller, user=User({"identity": named}))
        self.user_id = named or self.caller.identity

    def finalize_response(self, request: Request, response: Any, *args: Any, **kwargs: Any) -> Any:
        for name, value in self.ids.items():
            if ID.fullmatch(value):
                response[name] = value
        response["x-request-id"] = _request_id(request)
        return response

    def handle_exception(self, error: Exception) -> Any:
        return self.error_response(error)

    @staticmethod
    def error_response(error: Exception, context: Any = None) -> HttpResponse:
        status, text, headers = describe_error(error)
        problem = results.INTERNAL_ERROR["error"] if status == 500 else text
        return reply({"error": problem}, 400 if status == 422 else status, headers)


class Invoke(InvocationsView):
    def default_ids(self, request: Request, **path: str) -> dict[str, str]:
        return {_SESSION: parsing.session_id(request), _INVOCATION: parsing.invocation_id(request)}

    @_schema(
        request=_BODY,
        parameters=[
            OpenApiParameter("agent_session_id", description="Absent: a new session."),
            OpenApiParameter(_INVOCATION, location="header", description="Absent: a new UUID."),
        ],
        responses={**_REPLIES, 202: OpenApiTypes.OBJECT, (200, "text/event-stream"): str},
    )
    def post(self, request: Request, assistant_id: str | None = None) -> HttpResponse:
        """Take one turn of a session: wait for the reply, stream it, or leave it running."""
        turn, background = parsing.parse_turn(
            request, self._request_ids(), *self._target(assistant_id)
        )
        invocation, run = sessions.begin(self.caller, turn)
        if run is None:
            return replies.json_response(invocation.result or results.INTERNAL_ERROR)
        if background:
            return reply(records.envelope(invocation), 202)
        if not turn.input["stream"]:
            wait = partial(replies.wait_for_response, run.thread_id, run.pk, invocation.pk)
            return LaterResponse(wait, only_waits=True)
        frames = replies.frames(following.run_from_start(run), invocation.pk)
        response = LiveResponse(frames, headers={"Cache-Control": "no-cache"})
        response.keep_alive = b": keep-alive\n\n"
        return response

    def _request_ids(self) -> parsing.RequestIds:
        if not ID.fullmatch(self.ids[_SESSION]):
            raise BadRequest("agent_session_id: Must be 1 to 256 of A-Z a-z 0-9 - _ . :")
        call_id = parsing.header(self.request, "x-agent-foundry-call-id")
        return parsing.RequestIds(self.ids[_SESSION], self.ids[_INVOCATION], self.user_id, call_id)

    def _target(self, assistant_id: str | None) -> tuple[str, str]:
        if assistant_id:
            return assistants.runnable(self.caller, assistant_id).graph_id, assistant_id
        if graph_id := hosts.main_graph():
            return graph_id, graph_id
        raise NotFound(
            "This server has several graphs. Use /assistants/{assistant_id}/invocations, "
            "or name one in the config's invocations.graph."
        )


class InvocationDetail(InvocationsView):
    @_schema()
    def get(self, request: Request, invocation_id: str, **_: str) -> HttpResponse:
        """An invocation's status, with its response or error once it is over."""
        return reply(records.progress(records.readable(self.caller, self.user_id, invocation_id)))


class CancelInvocation(InvocationsView):
    @_schema()
    def post(self, request: Request, invocation_id: str, **_: str) -> HttpResponse:
        """Stop an invocation. One that is already over stays as it is."""
        return reply(records.cancel(self.caller, self.user_id, invocation_id))


class Readiness(ApiView):
    public = True

    @_schema(responses=OpenApiTypes.OBJECT)
    def get(self, request: Request) -> HttpResponse:
        """Whether this process is serving."""
        return reply({"status": "healthy"})


def _request_id(request: Request) -> str:
    if trace := _TRACE_PARENT.fullmatch(request.headers.get("traceparent", "")):
        return trace[1]
    given = request.headers.get("x-request-id", "")
    return given if _REQUEST_ID.fullmatch(given) else secrets.token_hex(16)
