"""Errors in the event protocol's shape."""

from rest_framework.exceptions import Throttled

from agentserver import compat
from agentserver.api.errors import describe_error
from agentserver.encoding import Json

_CODES = {
    **dict.fromkeys((400, 404, 409, 413, 422), "invalid_argument"),
    **dict.fromkeys((401, 402, 403), "permission_denied"),
}


class ProtocolError(Exception):
    """An error with one of the protocol's own codes."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def status_and_body(error: Exception, command_id: int | None = None) -> tuple[int, Json]:
    """The HTTP status and the protocol's error message for any exception."""
    if isinstance(error, ProtocolError):
        status, code, message = 400, error.code, str(error)
    else:
        status, message, _ = describe_error(error)
        code = _CODES.get(status, "unknown_error")
    body = {"type": "error", "id": command_id, "error": code, "message": message}
    return (400 if status == 422 else status), body


def headers(error: Exception, status: int) -> dict[str, str]:
    """When to try again, if that is worth doing."""
    if isinstance(error, Throttled):
        return describe_error(error)[2]
    return {"Retry-After": "1"} if status in (429, 503) else {}


def require_support() -> None:
    """Refuse the request if the installed LangGraph has no v3 events."""
    if not compat.v3_events.available:
        raise ProtocolError(
            "not_supported", f"{compat.v3_events.refusal} Stream with /runs/stream."
        )
