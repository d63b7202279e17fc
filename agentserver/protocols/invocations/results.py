"""How a turn can end, in the envelope's words."""

from dataclasses import dataclass

from agentserver.encoding import Json
from threads.snapshots import Summary

_HTTP_STATUS = {"invalid_hitl_input": 400, "steering_queue_full": 429, "internal_error": 500}


@dataclass(frozen=True)
class TurnSummary(Summary):
    """A final state that carries the turn's result to the transaction that ends the run."""

    result: Json


def completed(response: str, output: list[Json]) -> Json:
    return {"status": "completed", "response": response, **({"output": output} if output else {})}


def failed(code: str, message: str) -> Json:
    return {"status": "failed", "error": {"code": code, "message": message}}


def http_status(result: Json) -> int:
    return _HTTP_STATUS.get(result["error"]["code"], 409) if "error" in result else 200


INTERNAL_ERROR = failed("internal_error", "Internal server error.")
CANCELLED = {**failed("cancelled", "The invocation was cancelled."), "status": "cancelled"}
STEERED = {**failed("steered", "A newer turn superseded this one."), "status": "cancelled"}
