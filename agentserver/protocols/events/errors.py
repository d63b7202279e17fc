"""Refusals in the protocol's shape."""

import inspect
from functools import cache
from importlib.metadata import version

from langgraph.pregel import Pregel

from agentserver.core.encoding import Json
from agentserver.core.errors import explained

_CODES = {
    **dict.fromkeys((400, 404, 409, 413, 422), "invalid_argument"),
    **dict.fromkeys((401, 402, 403), "permission_denied"),
}


class Refusal(Exception):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def status_and_body(error: Exception, command_id: int | None = None) -> tuple[int, Json]:
    if isinstance(error, Refusal):
        status, code, message = 400, error.code, str(error)
    else:
        status, message, _ = explained(error)
        code = _CODES.get(status, "unknown_error")
    body = {"type": "error", "id": command_id, "error": code, "message": message}
    return (400 if status == 422 else status), body


def require_support() -> None:
    if not _has_v3_events():
        raise Refusal(
            "not_supported",
            f'The event protocol needs astream_events(version="v3"), which LangGraph '
            f"{version('langgraph')} lacks. Stream with /runs/stream, or install LangGraph 1.3.",
        )


@cache
def _has_v3_events() -> bool:
    # Not the inherited method: LangChain's names v3 too, only to refuse it.
    own = vars(Pregel).get("astream_events")
    return own is not None and "v3" in str(inspect.signature(own).parameters.get("version"))
