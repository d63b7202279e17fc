"""Request bodies: always JSON, and no deeper than the stated limit."""

from collections.abc import Iterable
from typing import IO, Any

from django.conf import settings
from rest_framework.negotiation import BaseContentNegotiation
from rest_framework.parsers import BaseParser
from rest_framework.request import Request

from agentserver import encoding
from agentserver.api.errors import Invalid


def parse_json(body: bytes) -> Any:
    """Parse a request's JSON, or raise `Invalid` if it is malformed or too deep."""
    try:
        value = encoding.loads(body)
    except ValueError as error:
        raise Invalid(f"body: not valid JSON: {error}") from None
    if body.count(b"{") + body.count(b"[") > settings.MAX_JSON_DEPTH and _too_deep(value):
        raise Invalid(f"body: nested more than {settings.MAX_JSON_DEPTH} levels deep")
    return value


def _too_deep(value: Any) -> bool:
    level: list[Any] = [[value]]
    for _ in range(settings.MAX_JSON_DEPTH + 1):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in (dict, list)
        ]
    return bool(level)


class JsonParser(BaseParser):
    media_type = "application/json"

    def parse(self, stream: IO[Any], media_type: Any = None, parser_context: Any = None) -> Any:
        return parse_json(stream.read())


class AlwaysJson(BaseContentNegotiation):
    """Chooses JSON whatever the headers say: SDKs accept only SSE, yet expect JSON errors."""

    def select_parser(self, request: Request, parsers: Iterable[Any]) -> Any:
        return next(iter(parsers))

    def select_renderer(self, request: Request, renderers: Any, format_suffix: Any = None) -> Any:
        return renderers[0], renderers[0].media_type
