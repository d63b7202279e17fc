"""The MCP endpoint."""

from functools import partial
from itertools import islice

from django.http import HttpResponse
from drf_spectacular.types import OpenApiTypes
from rest_framework import serializers
from rest_framework.request import Request

from agentserver import __version__, db
from agentserver.api.responses import no_content
from agentserver.api.serializers import Object, Options, Text, validated
from agentserver.api.views import endpoint
from agentserver.encoding import Json
from agentserver.protocols import jsonrpc
from agentserver.protocols.jsonrpc import RpcError, RpcView
from agentserver.protocols.mcp import tools
from agentserver.protocols.mcp.tools import Tool
from assistants import operations as assistants
from assistants.models import Assistant
from runs import admission, operations
from runs.models import Run
from runs.serializers import run_options
from runs.streams import results
from runs.views import origin_of

_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
_TOOLS_PER_PAGE = 100


class _Listing(Options):
    cursor = serializers.IntegerField(default=0, min_value=0, max_value=2**31)


class _ToolCall(Options):
    name = Text()
    arguments = Object(default=dict)


class Mcp(RpcView):
    @endpoint(request=OpenApiTypes.OBJECT, tags=["mcp"])
    def post(self, request: Request) -> HttpResponse:
        """MCP over Streamable HTTP, with no sessions. Each assistant is a tool."""
        call = self.parse_call()
        if self.call_id is None:
            return no_content(202)
        if call["method"] == "initialize":
            return self.result(_initialize_result(call["params"].get("protocolVersion")))
        if request.headers.get("MCP-Protocol-Version", _VERSIONS[0]) not in _VERSIONS:
            known = ", ".join(_VERSIONS)
            raise RpcError(
                jsonrpc.INVALID_REQUEST, f"MCP-Protocol-Version: Must be one of {known}."
            )
        match call["method"]:
            case "ping":
                return self.result({})
            case "tools/list":
                return self.result(self._page(validated(_Listing, call["params"])["cursor"]))
            case "tools/call":
                return self._call(validated(_ToolCall, call["params"]))
        raise RpcError(jsonrpc.METHOD_NOT_FOUND, f"There is no method {call['method']!r}.")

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
        yield await results.when_over(run.thread_id, run.pk, read)


def _initialize_result(wanted: object) -> Json:
    return {
        "protocolVersion": wanted if wanted in _VERSIONS else _VERSIONS[-1],
        "capabilities": {"tools": {"listChanged": False}},
        "serverInfo": {"name": "agentserver", "title": "Agent Server", "version": __version__},
    }
