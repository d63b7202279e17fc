"""Envelope encryption: each context has one random key, which the blob handlers encrypt.

A conversation is hundreds of small rows, and a key service cannot be asked about each of them.
"""

import logging
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

from cachetools import TTLCache
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from django.apps import apps
from django.db import DatabaseError, connections

from agentserver.db.encryption import config, handlers
from agentserver.db.encryption.errors import EncryptionError, Undecryptable

logger = logging.getLogger(__name__)

T = TypeVar("T")

ID_BYTES = 5
_KEY_BYTES = 32
_MODEL = "checkpoint"


@dataclass(frozen=True)
class Key:
    id: bytes
    context: str
    cipher: AESGCM = field(repr=False)
    hashing: bytes = field(repr=False)


_lock = threading.Lock()
_held: ContextVar[Key | None] = ContextVar("held_key", default=None)


def of_context(context: str) -> Key:
    """The key that seals under a context. The first use makes it."""
    if key := at_hand(context):
        return key
    while not (row := _apart(lambda: _rows().filter(context=context).first())):
        _add(context)
    return _opened(row)


def named(key_id: bytes) -> Key:
    if key := at_hand(key_id):
        return key
    if config.handlers_path() is None:
        raise Undecryptable
    if not (row := _apart(lambda: _rows().filter(pk=key_id.hex()).first())):
        raise Undecryptable
    return _opened(row)


def at_hand(name: bytes | str) -> Key | None:
    """The key with this id or context, if getting it takes no wait."""
    if (key := _held.get()) and name in (key.id, key.context):
        return key
    with _lock:
        return _remembered().get(name)


@contextmanager
def holding(key: Key | None) -> Iterator[None]:
    """Keep a key at hand, however long the block takes."""
    before = _held.set(key)
    try:
        yield
    finally:
        _held.reset(before)


def rewrap(row: Any, *, always: bool) -> bool:
    """Store a key under the handlers' newest, if they offer that or `always`. Tells if it did."""
    secret, replacement = _unwrapped(row.context, bytes(row.wrapped))
    if wrapped := _wrapped(row.context, secret) if always else replacement:
        return _replace(row, secret, wrapped)
    return False


def _add(context: str) -> None:
    """Store a new key. If another process was quicker, its key stays."""
    secret = os.urandom(2 * _KEY_BYTES)
    wrapped = _wrapped(context, secret)
    _require_the_way_back(context, secret, wrapped)
    if secret in wrapped:
        logger.warning("encrypt.blob left the key of the context %s unencrypted", context)
    row = _rows().model(id=os.urandom(ID_BYTES).hex(), context=context, wrapped=wrapped)
    _apart(lambda: _rows().bulk_create([row], ignore_conflicts=True))


def _opened(row: Any) -> Key:
    secret, replacement = _unwrapped(row.context, bytes(row.wrapped))
    if replacement:
        with suppress(DatabaseError, EncryptionError):  # The next read tries again.
            _replace(row, secret, replacement)
    key = Key(bytes.fromhex(row.pk), row.context, AESGCM(secret[:_KEY_BYTES]), secret[_KEY_BYTES:])
    with _lock:
        _remembered().update({key.id: key, key.context: key})
    return key


def _wrapped(context: str, secret: bytes) -> bytes:
    wrapped = handlers.call("encrypt.blob", context, _MODEL, None, secret).value
    if not isinstance(wrapped, bytes | bytearray):
        raise handlers.misbehaved("encrypt.blob", "did not return bytes")
    return bytes(wrapped)


def _unwrapped(context: str, wrapped: bytes) -> tuple[bytes, bytes | None]:
    secret, replacement = handlers.call("decrypt.blob", context, _MODEL, None, wrapped)
    if not (isinstance(secret, bytes | bytearray) and len(secret) == 2 * _KEY_BYTES):
        raise handlers.misbehaved("decrypt.blob", "did not return what was encrypted")
    return bytes(secret), replacement if isinstance(replacement, bytes) else None


def _require_the_way_back(context: str, secret: bytes, wrapped: bytes) -> None:
    """A key that cannot be read again would take all its tenant's data with it."""
    if _unwrapped(context, wrapped)[0] != secret:
        raise handlers.misbehaved("decrypt.blob", "did not return what was encrypted")


def _replace(row: Any, secret: bytes, wrapped: bytes) -> bool:
    _require_the_way_back(row.context, secret, wrapped)
    unchanged = _rows().filter(pk=row.pk, wrapped=row.wrapped)
    return bool(_apart(lambda: unchanged.update(wrapped=wrapped)))


def _apart(query: Callable[[], T]) -> T:
    """Query on a connection outside the pool, since a key must outlast the caller's rollback."""

    def closing() -> T:
        try:
            return query()
        finally:
            connections.close_all()

    return _threads().submit(closing).result()


def _rows() -> Any:
    return apps.get_model("encryption", "DataKey").objects


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(2, "keys")


@cache
def _remembered() -> TTLCache[bytes | str, Key]:
    return TTLCache(20_000, handlers.remembered_seconds())
