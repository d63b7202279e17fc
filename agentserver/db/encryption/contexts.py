"""Whose keys a write uses. A *context* is the `ctx.metadata` of the project's handlers, as JSON.

A request brings one. A thread, an assistant or a cron keeps the one that it was first written
under, and whoever finds or locks such a row adopts it, so that one tenant's key covers all of it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, Literal

import orjson

from agentserver.db.encryption import config
from agentserver.project import env

EMPTY = "{}"
_MOST_BYTES = 2000

_given: ContextVar[str | None] = ContextVar("given_context", default=None)
_adopted: ContextVar[str | None] = ContextVar("adopted_context", default=None)
_mode: ContextVar[Literal["keyless", "lenient"] | None] = ContextVar("key_mode", default=None)


def encoded(metadata: Any) -> str:
    """The one spelling of a context. It raises ValueError for what cannot be one."""
    if not isinstance(metadata, dict):
        raise ValueError("it must be a JSON object")
    try:
        text = orjson.dumps(metadata, option=orjson.OPT_SORT_KEYS)
    except TypeError:
        raise ValueError("it must hold only JSON values") from None
    if len(text) > _MOST_BYTES or b"\\u0000" in text:
        raise ValueError(f"it must have at most {_MOST_BYTES} bytes, and no NUL")
    return text.decode()


@cache
def default() -> str:
    """The context of what belongs to no request and no row, such as a command's writes."""
    try:
        return encoded(orjson.loads(env.text("AGENTSERVER_ENCRYPTION_CONTEXT", EMPTY)))
    except ValueError as error:
        raise env.ConfigError(f"AGENTSERVER_ENCRYPTION_CONTEXT: {error}") from None


def known() -> str | None:
    """The context of the row or the request at hand, if there is one."""
    return _adopted.get() or _given.get()


def current() -> str:
    return known() or default()


def of(document: Any) -> str | None:
    """The context that a document was stored under, if it was read from an encrypted column."""
    return getattr(document, "context", None)


@contextmanager
def under(context: str | None) -> Iterator[None]:
    """Write under this context, unless a row that has its own is found meanwhile."""
    given, adopted = _given.set(context), _adopted.set(None)
    try:
        yield
    finally:
        _adopted.reset(adopted)
        _given.reset(given)


def adopt(document: Any) -> None:
    """Write under the context of a row's document, until the job ends or adopts another."""
    _adopted.set(of(document))


def begin_a_row() -> None:
    """Return to the request's context. Staff bring none, and keep the one that they adopted."""
    if _given.get():
        _adopted.set(None)


@contextmanager
def without_keys() -> Iterator[None]:
    """Call no handler, for work that must succeed when a tenant's key is gone.

    What is encrypted is read as an `Unopened`, and written back as it was. Nothing is decrypted
    here, so a new text holds only the server's own words, and is stored unencrypted.
    """
    with _in_mode("keyless"):
        yield


@contextmanager
def hiding_the_unreadable() -> Iterator[None]:
    """Read a document whose handler fails as an `Unopened`, so that a list can show other rows."""
    with _in_mode("lenient"):
        yield


def is_keyless() -> bool:
    return _mode.get() == "keyless"


def is_lenient() -> bool:
    return _mode.get() == "lenient"


@contextmanager
def _in_mode(mode: Literal["keyless", "lenient"]) -> Iterator[None]:
    before = _mode.set(mode if config.covers_documents() else None)
    try:
        yield
    finally:
        _mode.reset(before)
