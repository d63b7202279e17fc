"""JSON-RPC 2.0 over HTTP, for MCP and A2A."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, ClassVar

from django.http import HttpResponse

from agentserver.api.errors import Invalid, describe_error
from agentserver.api.parsers import parse_json
from agentserver.api.responses import LiveResponse, reply
from agentserver.api.views import ApiView
from agentserver.encoding import Json, dumps

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
REFUSED = -32000

Results = AsyncGenerator[Any, None]


class RpcError(Exception):
    """An error with a JSON-RPC code, and the HTTP status if the protocol prescribes one."""

    def __init__(
        self, code: int, message: str, *, status: int | None = None, data: Any = None
    ) -> None:
        super().__init__(message)
        self.code, self.status, self.data = code, status, data


class RpcView(ApiView):
    malformed_status: ClassVar[int] = 400
    call_id: str | int | None = None

    def parse_call(self) -> Json:
        """Parse and check the request's JSON-RPC object, and note its id."""
        try:
            call = parse_json(self.request.body)
        except Invalid as error:
            raise RpcError(PARSE_ERROR, str(error.detail)) from None
        if not isinstance(call, dict):
            raise RpcError(INVALID_REQUEST, "Send one JSON-RPC object. Batches are not taken.")
        if type(call.get("id")) in (str, int):
            self.call_id = call["id"]
        elif "id" in call:
            raise RpcError(INVALID_REQUEST, "id: Must be a string or an integer.")
        if call.get("jsonrpc") != "2.0":
            raise RpcError(INVALID_REQUEST, 'jsonrpc: Must be "2.0".')
        if not isinstance(call.get("method"), str):
            raise RpcError(INVALID_REQUEST, "method: Must be a string.")
        params = {} if call.get("params") is None else call["params"]
        if not isinstance(params, dict):
            raise RpcError(INVALID_PARAMS, "params: Must be an object.")
        return {**call, "params": params}

    def result(self, result: Any) -> HttpResponse:
        return reply(self._answer(result=result))

    def result_later(self, results: Results, **options: Any) -> HttpResponse:
        """Answer with one result when it is ready, without holding a thread."""
        return LiveResponse(self._live(results, b"%s"), content_type="application/json", **options)

    def result_stream(self, results: Results) -> HttpResponse:
        """Answer with each result as a server-sent event."""
        return LiveResponse(self._live(results, b"data: %s\n\n"))

    def handle_exception(self, error: Exception) -> Any:
        status, fault, headers = self._fault(error)
        return reply(self._answer(error=fault), status, headers)

    async def _live(self, results: Results, frame: bytes) -> AsyncGenerator[bytes, None]:
        try:
            async with aclosing(results):
                async for result in results:
                    yield frame % dumps(self._answer(result=result))
        except Exception as error:
            yield frame % dumps(self._answer(error=self._fault(error)[1]))

    def _answer(self, **outcome: Any) -> Json:
        return {"jsonrpc": "2.0", "id": self.call_id, **outcome}

    def _fault(self, error: Exception) -> tuple[int, Json, dict[str, str]]:
        """An exception's HTTP status, JSON-RPC error and headers.

        Errors that HTTP clients act on, such as 403 and 429, keep their status.
        """
        if isinstance(error, RpcError):
            malformed = error.code in (PARSE_ERROR, INVALID_REQUEST)
            status = error.status or (self.malformed_status if malformed else 200)
            data = {} if error.data is None else {"data": error.data}
            return status, {"code": error.code, "message": str(error), **data}, {}
        status, message, headers = describe_error(error)
        if status in (400, 404, 409, 422):
            return 200, {"code": INVALID_PARAMS, "message": message}, {}
        code = INTERNAL_ERROR if status >= 500 else REFUSED
        return status, {"code": code, "message": message}, headers
