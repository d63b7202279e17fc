"""What a request's headers add to `configurable`, for a run or for a graph factory."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from urllib.parse import unquote

from agentserver.api.errors import Invalid
from agentserver.api.parsers import parse_json
from agentserver.encoding import Json
from agentserver.graphs import runconfig
from agentserver.project import http

RawHeaders = Iterable[tuple[bytes, bytes]]

_forwarded: ContextVar[Json] = ContextVar("forwarded_headers")


def as_text(raw: RawHeaders) -> dict[str, str]:
    """An ASGI scope's headers by lower-cased name, with repeats joined."""
    found: dict[str, str] = {}
    for encoded_name, encoded_value in raw:
        name, value = encoded_name.decode("latin-1").lower(), encoded_value.decode("latin-1")
        found[name] = f"{found[name]},{value}" if name in found else value
    return found


def for_graph(raw: RawHeaders) -> Json:
    """The headers that `http.configurable_headers` lists, and those that tie traces together."""
    headers = as_text(raw)
    values = {**listed(raw), **_tracing(headers)}
    if request_id := headers.get("x-request-id"):
        values["langgraph_request_id"] = request_id
    return values


def listed(raw: RawHeaders) -> Json:
    rules = http.config().configurable_headers
    if not rules.includes:
        return {}
    return runconfig.own_values({k: v for k, v in as_text(raw).items() if rules.allows(k)})


@contextmanager
def forwarding(values: Json) -> Iterator[None]:
    """Give these values to the factories that are called meanwhile for anything but a run."""
    outer = _forwarded.set(values)
    try:
        yield
    finally:
        _forwarded.reset(outer)


def forwarded() -> Json:
    return _forwarded.get({})


def _tracing(headers: dict[str, str]) -> Json:
    names = ("langsmith-trace", "langsmith-project")
    values: Json = {name: headers[name] for name in names if headers.get(name)}
    if "langsmith-trace" in values:
        for member in headers.get("baggage", "").split(","):
            name, _, value = member.partition("=")
            values |= _baggage_member(name.strip(), unquote(value.strip()))
    return values


def _baggage_member(name: str, value: str) -> Json:
    match name:
        case "langsmith-project" if value:
            return {name: value}
        case "langsmith-tags" if value:
            return {name: value.split(",")}
        case "langsmith-metadata":
            try:
                metadata = parse_json(value.encode())
            except Invalid:
                return {}  # As W3C Baggage asks: a bad member is dropped, and fails no request.
            return {name: metadata} if isinstance(metadata, dict) else {}
    return {}
