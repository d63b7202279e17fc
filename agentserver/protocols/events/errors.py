"""Refusals in the protocol's shape."""

from agentserver import compat
from agentserver.api.errors import explained
from agentserver.encoding import Json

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
    if not compat.v3_events.available:
        raise Refusal("not_supported", f"{compat.v3_events.refusal} Stream with /runs/stream.")
