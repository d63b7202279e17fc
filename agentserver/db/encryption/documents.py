"""Encrypting a `jsonb` document value by value, so that SQL can still search the rest of it.

A stored document has one more entry, `MARK`. It gives the context, and says which values a JSON
handler changed and which the server sealed. So only those are decrypted, whatever others look like.
"""

import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple

import orjson
from cachetools import TTLCache
from rest_framework.exceptions import ValidationError

from agentserver.db.encryption import config, contexts, handlers, sealing
from agentserver.db.encryption.errors import EncryptionError
from agentserver.encoding import Json, dumps, plain

MARK = "__agentserver_encryption__"
HIDDEN = "(encrypted)"

_Path = tuple[str | int, ...]
_CONTAINERS = ("configurable", "metadata")
_REMEMBERED_BYTES = 16 * 2**20

_lock = threading.Lock()
_filtered_by: ContextVar[frozenset[str]] = ContextVar("filtered_by", default=frozenset())


class Place(NamedTuple):
    """A column, in the words of `ctx.model` and `ctx.field`."""

    model: str
    field: str

    @property
    def holds_an_error(self) -> bool:
        return self.field in ("error", "log_closing")


class Opened(dict[str, Any]):
    """A document as it was read, which remembers how it is stored."""

    context: str | None = None
    stored: Any
    as_read: bytes
    has_newer_key = False

    @classmethod
    def of(cls, shown: Json, stored: Any) -> "Opened":
        made = cls(shown)
        made.stored, made.as_read = stored, dumps(shown)
        if isinstance(stored, dict) and (context := stored.get(MARK, {}).get("context")):
            made.context = contexts.encoded(context)
        return made


class Unopened(Opened):
    """What can be seen of a column without its key: `HIDDEN` for each value that is encrypted."""


def to_store(place: Place, document: Json) -> Json:
    """The document as its column holds it."""
    if isinstance(document, Unopened):
        seen = orjson.loads(document.as_read)
        return document.stored | {k: v for k, v in document.items() if seen.get(k) != v}
    if MARK in document:
        raise ValidationError({place.field: f"The key {MARK} is reserved."})
    if not config.covers_documents() or (contexts.is_keyless() and place.holds_an_error):
        return document
    own = contexts.of(document)
    # One that has no context yet is written anew as soon as a request gives it one.
    is_settled = config.has_handlers() and (own or not contexts.known())
    if is_settled and isinstance(document, Opened) and dumps(document) == document.as_read:
        return document.stored
    with contexts.under(own or contexts.current()):
        stored = encrypted(place, document)
    if place.field == "metadata":
        _require_filters_to_work(stored)
    return stored


def from_store(place: Place, stored: Json) -> Json:
    """The document that a column holds."""
    if MARK not in stored and not config.has_handlers():
        return stored
    if not contexts.is_keyless():
        try:
            return _decrypted(place, stored)
        except EncryptionError:
            if not contexts.is_lenient():
                raise
    shown, mark = _apart(stored)
    for holder, keys in _holders(shown, [*mark.get("handled", ()), *mark.get("sealed", ())]):
        holder.update(dict.fromkeys(keys, HIDDEN))
    return Unopened.of(shown, stored)


def encrypted(place: Place, document: Json) -> Json:
    """Encrypt a document afresh, under the current context."""
    stored, mark = plain(document), Json()
    _encrypt_within(place, stored, (), mark)
    if config.has_handlers() and (context := orjson.loads(contexts.current())):
        mark["context"] = context
    return stored | {MARK: mark} if mark else stored


def has_an_old_key(document: Json) -> bool:
    """Whether any value of a document that was read is under a key that no longer encrypts."""
    if not isinstance(document, Opened):
        return False
    sealed = _holders(document.stored, document.stored.get(MARK, {}).get("sealed", ()))
    values = (holder[key] for holder, keys in sealed for key in keys)
    return document.has_newer_key or not all(map(sealing.is_current, values))


def note_filter(keys: Iterable[str]) -> None:
    """Note the keys of metadata by which the request's auth handler filters."""
    _filtered_by.set(_filtered_by.get().union(keys))


def require_searchable(model: str, field: str, wanted: Json | None) -> None:
    """Refuse a search that could find nothing because what it compares is encrypted."""
    if not (wanted and config.covers_documents()):
        return
    with suppress(EncryptionError):  # Staff, for one, have no context to ask the handler under.
        mark = encrypted(Place(model, field), _without_operators(wanted)).get(MARK, {})
        for path, keys in (*mark.get("handled", ()), *mark.get("sealed", ())):
            name = ".".join(map(str, (field, *path, keys[0])))
            raise ValidationError({name: "Cannot be searched, since it is encrypted."})


def _encrypt_within(place: Place, value: Any, path: _Path, mark: Json) -> None:
    """Encrypt a value in place. What a handler leaves as it is, it is then offered part by part."""
    if isinstance(value, list):
        for index, each in enumerate(value):
            _encrypt_within(place, each, (*path, index), mark)
    if not isinstance(value, dict):
        return
    free = [key for key in value if not _stays_readable(place, path, key, value[key])]
    chosen = {"message"} if place.holds_an_error and config.has_handlers() else config.json_keys()
    sealed = {key: sealing.seal_json(dumps(value[key])) for key in free if key in chosen}
    offered = {
        key: value[key]
        for key in free
        if key not in sealed and (path or place.field != "config" or key not in _CONTAINERS)
    }
    handled = {}
    if offered and not place.holds_an_error and handlers.has("encrypt.json"):
        answer, _ = _ask("encrypt.json", contexts.current(), place, offered)
        handled = {key: new for key, new in answer.items() if new != offered[key]}
    for how, changed in (("sealed", sealed), ("handled", handled)):
        if changed:
            value.update(changed)
            mark.setdefault(how, []).append([list(path), sorted(changed)])
    for key in free:
        if key not in sealed and key not in handled:
            _encrypt_within(place, value[key], (*path, key), mark)


def _stays_readable(place: Place, path: _Path, key: str, value: Any) -> bool:
    is_the_servers_level = (place.field in ("metadata", "config") and not path) or (
        place.field == "config" and len(path) == 1 and path[0] in _CONTAINERS
    )
    return is_the_servers_level and (
        config.is_servers(key)
        or (place.model == "checkpoint" and key in config.CHECKPOINTS_KEYS)
        or (key, value) == ("created_by", "system")
    )


def _decrypted(place: Place, stored: Json) -> Opened:
    shown, mark = _apart(stored)
    context, has_newer_key = contexts.encoded(mark.get("context", {})), False
    for holder, keys in _holders(shown, mark.get("handled", ())):
        answer, is_old = _ask("decrypt.json", context, place, {key: holder[key] for key in keys})
        holder.update(answer)
        has_newer_key |= is_old
    for holder, keys in _holders(shown, mark.get("sealed", ())):
        holder.update({key: orjson.loads(sealing.unseal_json(holder[key])) for key in keys})
    opened = Opened.of(shown, stored)
    opened.has_newer_key = has_newer_key
    return opened


def _ask(name: handlers.Name, context: str, place: Place, data: Json) -> tuple[Json, bool]:
    """A JSON handler's answer, and whether it offered a replacement.

    A run reads and writes the same metadata many times, so answers are remembered by context.
    """
    question = name, context, place, orjson.dumps(data, option=orjson.OPT_SORT_KEYS)
    with _lock:
        found = _remembered().get(question)
    if not found:
        answer = handlers.call(name, context, *place, orjson.loads(question[-1]))
        if not isinstance(answer.value, dict) or answer.value.keys() != data.keys():
            raise handlers.misbehaved(name, "must return a dict with the keys that it was given")
        found = dumps(answer.value), answer.replacement is not None, len(question[-1])
        with _lock, suppress(ValueError):  # It is too large to remember.
            _remembered()[question] = found
    return orjson.loads(found[0]), found[1]


@cache
def _remembered() -> TTLCache[Any, tuple[bytes, bool, int]]:
    def size(found: tuple[bytes, bool, int]) -> int:
        return len(found[0]) + found[2] + 500

    return TTLCache(_REMEMBERED_BYTES, handlers.remembered_seconds(), getsizeof=size)


def _apart(stored: Json) -> tuple[Json, Json]:
    """A copy of a stored document without its mark, and the mark."""
    shown = plain(stored)
    return shown, shown.pop(MARK, {})


def _holders(document: Json, listed: Iterable[Any]) -> Iterator[tuple[Json, list[str]]]:
    for path, keys in listed:
        holder: Any = document
        for step in path:
            holder = holder[step]
        yield holder, keys


def _require_filters_to_work(stored: Json) -> None:
    mark = stored.get(MARK, {})
    for path, keys in (*mark.get("handled", ()), *mark.get("sealed", ())):
        for key in _filtered_by.get().intersection(path[:1] or keys):
            raise EncryptionError(
                f"metadata.{key} would be encrypted, but the auth handler filters by it. "
                "Nothing was stored. Leave that key unencrypted."
            )


def _without_operators(wanted: Any) -> Any:
    if not isinstance(wanted, dict):
        return wanted
    if any(key.startswith("$") for key in wanted):
        return next(iter(wanted.values()))
    return {key: _without_operators(value) for key, value in wanted.items() if key != MARK}
