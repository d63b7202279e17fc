"""The MCP endpoint."""

from functools import partial
from itertools import islice
from typing import Any

from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from rest_framework import serializers
from rest_framework.request import Request

from agentserver import db
from agentserver.api.errors import Forbidden
from agentserver.api.responses import no_content
from agentserver.api.serializers import Object, Options, Text, validated
from agentserver.api.views import endpoint
from agentserver.encoding import Json
from agentserver.protocols import jsonrpc
from agentserver.protocols.jsonrpc import RpcError, RpcView
from agentserver.protocols.mcp import revisions, tools
from agentserver.protocols.mcp.tools import Tool
from assistants import operations as assistants
from assistants.models import Assistant
from runs import admission, operations
from runs.models import Run
from runs.serializers import run_options
from runs.streams import results
from runs.views import origin_of

_TOOLS_PER_PAGE = 100


class _Listing(Options):
    cursor = serializers.IntegerField(default=0, min_value=0, max_value=2**31)


class _ToolCall(Options):
    name = Text()
    arguments = Object(default=dict)


class Mcp(RpcView):
    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        if (origin := self.scope.get("untrusted_origin")) is not None:
            raise Forbidden(
                f"Pages from {origin!r} may not use MCP. To allow them, add that origin to "
                "CORS_ALLOW_ORIGINS or to http.cors.allow_origins."
            )
        super().initial(request, *args, **kwargs)

    @endpoint(request=OpenApiTypes.OBJECT, tags=["mcp"])
    def post(self, request: Request) -> HttpResponse:
        """MCP over Streamable HTTP, with no sessions. Each assistant is a tool."""
        call = self.parse_call()
        if self.call_id is None:
            return no_content(202)
        method, params = call["method"], call["params"]
        per_request = revisions.is_per_request(call, request.headers)
        self._in_each_result = revisions.COMPLETE if per_request else {}
        match method:
            case "initialize" if not per_request:
                return self.result(revisions.handshake(params.get("protocolVersion")))
            case "ping" if not per_request:
                return self.result({})
            case "server/discover" if per_request:
                return self.result(revisions.DISCOVERY | self._in_each_result)
            case "tools/list":
                page = self._page(validated(_Listing, params)["cursor"])
                caching = revisions.UNCACHED if per_request else {}
                return self.result(page | caching | self._in_each_result)
            case "tools/call":
                return self._call(validated(_ToolCall, params))
        status = 404 if per_request else 200
        raise RpcError(jsonrpc.METHOD_NOT_FOUND, f"There is no method {method!r}.", status=status)

    def _page(self, start: int) -> Json:
        named, end = tools.ids_by_name(self.caller), start + _TOOLS_PER_PAGE
        names = {assistant_id: name for name, assistant_id in islice(named.items(), start, end)}
        found = Assistant.objects.filter(pk__in=names).order_by("created_at", "pk")
        listed = [Tool.of(self.caller, each).listed(names[each.pk]) for each in found]
        return {"tools": listed, **({"nextCursor": str(end)} if end < len(named) else {})}

    def _call(self, given: Json) -> HttpResponse:
        if not (assistant_id := tools.ids_by_name(self.caller).get(given["name"])):
            raise RpcError(jsonrpc.INVALID_PARAMS, f"There is no tool {given['name']!r}.")
        tool = Tool.of(self.caller, assistants.runnable(self.caller, assistant_id))
        wanted = {"assistant_id": str(assistant_id), "input": tool.input(given["arguments"])}
        origin = origin_of(self, "mcp", wanted)
        run = admission.admit(self.caller, None, run_options(wanted), origin)
        # Nobody could fetch the result afterwards, unless by repeating an Idempotency-Key.
        cancel = partial(
            db.run_request,
            db.retry_during_outage,
            operations.cancel_for_disconnect,
            self.caller,
            run,
        )
        return self.result_later(
            self._result(tool, run), on_disconnect=None if origin.key else cancel
        )

    async def _result(self, tool: Tool, run: Run) -> jsonrpc.Results:
        read = partial(tool.result, user=self.caller.user)
        yield await results.when_over(run.thread_id, run.pk, read) | self._in_each_result
