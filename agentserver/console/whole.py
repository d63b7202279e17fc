"""Opening what a page has cut short or only points to, such as a long text or a picture.

The link is the page's own address, with the content's hash. To follow it, the page is made again,
and the content with that hash is sent in its place. So the page's permissions and masking apply.
"""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.utils.encoding import escape_uri_path
from django.utils.html import format_html

from agentserver.api.errors import NotFound
from agentserver.db import encryption
from agentserver.encoding import storable

_PARAMETER = "whole"

Send = Callable[[], HttpResponse]


@dataclass
class _Visit:
    page: str
    wanted: str | None
    found: Send | None = None


_visit: ContextVar[_Visit | None] = ContextVar("visit", default=None)


def url(identity: str, send: Send) -> str:
    """The address that gets what `send` makes. `identity` tells it from the rest of the page."""
    if not (visit := _visit.get()):
        return ""
    key = encryption.passing_digest(identity.encode(errors="replace"))[:32]
    if key == visit.wanted:
        visit.found = send
    return f"{visit.page}{_PARAMETER}={key}"


def link(text: str, label: str = "Open whole") -> str:
    """A link that opens a text."""
    return lazy_link(text, lambda: text, label)


def lazy_link(identity: str, read: Callable[[], str], label: str = "Open whole") -> str:
    """A link to a text that is not read until someone follows it."""
    address = url(
        identity, lambda: HttpResponse(storable(read()), content_type="text/plain; charset=utf-8")
    )
    return format_html('<a class="whole" href="{}" target="_blank">{}</a>', address, label)


def serving(view: Callable[..., Any]) -> Callable[..., Any]:
    """Let a view's page make such links, and answer them."""

    @wraps(view)
    def serve(request: HttpRequest, *arguments: Any, **named: Any) -> Any:
        query = request.GET.copy()
        wanted = query.pop(_PARAMETER, [""])[-1] if request.method == "GET" else None
        page = f"{escape_uri_path(request.path)}?{query.urlencode()}{'&' * bool(query)}"
        token = _visit.set(visit := _Visit(page, wanted))
        try:
            response = view(request, *arguments, **named)
            if hasattr(response, "render"):
                response.render()
        finally:
            _visit.reset(token)
        if not wanted:
            return response
        if not visit.found:
            raise NotFound("That is no longer on its page. Reload the page, and open it again.")
        response = visit.found()
        response["Content-Security-Policy"] = "default-src 'none'; media-src 'self'; sandbox"
        response["X-Content-Type-Options"] = "nosniff"
        return response

    return serve
