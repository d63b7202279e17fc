"""Rendering values as HTML. What users or models wrote is escaped, and cut if it is long."""

import json
from datetime import datetime, timedelta
from typing import Any
from urllib.parse import urlsplit

from django.urls import reverse
from django.utils.html import format_html
from django.utils.http import urlencode

from agentserver.console import whole
from agentserver.encoding import plain, storable
from agentserver.graphs.secrets import (
    is_hidden_from_staff,
    is_plain_word,
    looks_secret,
    without_login,
)
from runs.models import Cause

HIDDEN = "(hidden)"
NOTHING = "–"
LONGEST_TEXT = 20_000
LONGEST_CELL = 120

_TONES = {
    **dict.fromkeys(("success", "delivered", "reviewed", "current", "live", "active"), "good"),
    **dict.fromkeys(("interrupted", "cancelling", "unanswered", "paused", "at limit"), "warn"),
    **dict.fromkeys(("error", "timeout", "failed", "rollback", "silent", "no worker"), "bad"),
    **dict.fromkeys(("running", "busy", "pending"), "info"),
    **dict.fromkeys(("approved", "in use"), "good"),
    **dict.fromkeys(("retrying", "overdue", "waiting for a person", "at a breakpoint"), "warn"),
    "blocked": "warn",
    "in review": "info",
    "rejected": "bad",
    "withdrawn": "warn",
}
_PAGES = {
    **dict.fromkeys(("run_id", "last_run_id", "parent_run_id", "superseded_by"), "runs_run"),
    "thread_id": "threads_thread",
    "assistant_id": "assistants_assistant",
    "cron_id": "crons_cron",
    "delivery_id": "webhooks_delivery",
}


def admin_url(name: str, *arguments: Any, **query: Any) -> str:
    """The URL of the admin page `name`, with a query string if one is given."""
    url = reverse(f"admin:{name}", args=arguments)
    return f"{url}?{urlencode(query)}" if query else url


def link(url: str, text: object) -> str:
    return format_html('<a href="{}">{}</a>', url, clipped(text, LONGEST_CELL))


def reference(identifier: object, name: str) -> str:
    """Link a shortened id to its page. `name` is the id's column, such as `run_id`."""
    if identifier is None:
        return NOTHING
    url = admin_url(f"{_PAGES[name]}_change", identifier)
    return format_html(
        '<a class="mono" href="{}" title="{}">{}</a>', url, identifier, short(identifier)
    )


def short(identifier: object) -> str:
    """Shorten an id to its end, since time-ordered ids begin alike."""
    return str(identifier)[-8:]


def badge(status: object) -> str:
    """A status as a coloured label."""
    return format_html('<span class="badge {}">{}</span>', _TONES.get(str(status), ""), status)


def moment(when: datetime | None) -> str:
    if when is None:
        return NOTHING
    text = f"{when:%Y-%m-%d %H:%M:%S}"
    return format_html('<time datetime="{0}" title="{0}">{1}</time>', when.isoformat(), text)


def duration(length: timedelta | None) -> str:
    if length is None:
        return NOTHING
    seconds = max(length.total_seconds(), 0)
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{seconds:.1f} s"


def clipped(value: object, limit: int = LONGEST_TEXT) -> str:
    """Cut text to `limit` characters, and say how many were left out."""
    text = str(value)
    return storable(text[:limit]) + (left_out(len(text) - limit) if len(text) > limit else "")


def left_out(count: int) -> str:
    return f"… ({count:,} more characters)"


def openable(value: object, limit: int = LONGEST_TEXT) -> str:
    """Cut text as `clipped` does, and link to the whole. It must not be put inside another link."""
    if len(text := str(value)) <= limit:
        return storable(text)
    return format_html("{} {}", clipped(text, limit), whole.link(text))


def as_json(value: Any, indent: int | None = 2) -> str:
    return json.dumps(plain(value), indent=indent, ensure_ascii=False)


def document(value: Any) -> str:
    """A value as a block of indented JSON."""
    return format_html("<pre>{}</pre>", openable(as_json(value)))


def redacted(value: Any) -> Any:
    """Copy a config, or anything that may hold one, with its secrets hidden."""
    if isinstance(value, list):
        return [redacted(item) for item in value]
    if not isinstance(value, dict):
        return _redacted_text(value) if isinstance(value, str) else value
    return {key: _redacted_item(key, item) for key, item in value.items()}


def _redacted_text(text: str) -> str:
    return HIDDEN if looks_secret(text) else without_login(text)


def _redacted_item(key: str, item: Any) -> Any:
    if item and is_hidden_from_staff(key):
        return HIDDEN
    if "webhook" in key.lower() and isinstance(item, str) and "/" in item:
        return webhook_url(item)
    return _without_credentials(item) if key == "url" else redacted(item)


def webhook_url(url: Any) -> Any:
    """A webhook's URL with its path hidden too, since many receivers put their secret there."""
    if not isinstance(shown := _without_credentials(url), str) or shown == HIDDEN:
        return shown
    parts = urlsplit(shown)
    first, _, rest = parts.path.removeprefix("/").partition("/")
    if is_plain_word(first) and not rest:
        return shown
    return parts._replace(
        path=f"/{first}/{HIDDEN}" if is_plain_word(first) else f"/{HIDDEN}"
    ).geturl()


def _without_credentials(url: Any) -> Any:
    if not isinstance(url, str):
        return redacted(url)
    try:
        parts = urlsplit(url)
    except ValueError:
        return HIDDEN
    host = parts.netloc.rpartition("@")[2]
    return parts._replace(netloc=host, query=parts.query and HIDDEN).geturl()


def field(name: str, value: Any, *, brief: bool) -> str:
    """Render a column's value according to its name and type. `brief` is for a table's cell."""
    match value:
        case None | "":
            return NOTHING
        case _ if name in _PAGES:
            return reference(value, name)
        case datetime():
            return moment(value)
        case bool():
            return "yes" if value else "no"
        case dict() | list() if brief or not value:
            text = openable(as_json(redacted(value), None), LONGEST_CELL)
            return format_html("<code>{}</code>", text)
        case dict() | list():
            return document(redacted(value))
        case _ if name.endswith("status"):
            return badge(value)
        case _ if name in ("cause", "cancel_reason"):
            return dict(Cause.choices).get(value, value)
        case _ if name in ("webhook", "url"):
            value = webhook_url(value)
    return openable(value, LONGEST_CELL if brief else LONGEST_TEXT)
