"""The cache behind `langgraph_sdk.cache`, which every process shares through Redis.

`agentserver.compat` puts these functions where the SDK looks for its server's.
While Redis is down, a read is a miss and a write is dropped.
"""

import asyncio
import logging
import math
import re
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Generic, Literal, NamedTuple, TypeVar
from uuid import UUID, uuid4

import orjson
from django.core.cache import cache
from django_redis import get_redis_connection
from pydantic import ValidationError

from agentserver.db import encryption
from agentserver.redis import REDIS_FAULTS
from agentserver.runtime import calling_run

logger = logging.getLogger(__name__)

T = TypeVar("T")
Status = Literal["miss", "fresh", "stale", "expired"]

MAX_CACHE_TTL = timedelta(days=1)
# An entry outlasts its `max_age` by this much, only so that "expired" can be told from "miss".
_KEPT_AFTER_EXPIRY = timedelta(minutes=5)

# Writes the entry, unless its run is barred, or it must replace a certain version and another is
# there by now.
_WRITE = """
local value, version, lifetime, replaces = unpack(ARGV)
if redis.call('EXISTS', KEYS[2]) == 1 then return end
if replaces and replaces ~= (redis.call('HGET', KEYS[1], 'version') or '') then return end
redis.call('HSET', KEYS[1], 'value', value, 'version', version, 'lifetime', lifetime)
redis.call('PEXPIRE', KEYS[1], lifetime)
"""

# django-redis is synchronous. The loop's default executor may be full of synchronous nodes.
_threads = ThreadPoolExecutor(8, "cache")
_loads: dict[tuple[Any, ...], asyncio.Task[Any]] = {}


async def cache_get(key: str) -> Any:
    entry = await _in_thread(_read, _redis_key("value", key))
    return entry.value if entry else None


async def cache_set(key: str, value: Any, ttl: timedelta | None = None) -> None:
    """Cache a JSON value. A negative `ttl`, as for an expired token, removes the entry."""
    lifetime = _duration("ttl", ttl or MAX_CACHE_TTL)
    await _in_thread(_write, _redis_key("value", key), orjson.dumps(value), lifetime)


async def swr(
    key: str,
    loader: Callable[[], Awaitable[T]],
    *,
    fresh_for: timedelta = timedelta(0),
    max_age: timedelta = MAX_CACHE_TTL,
    model: Any = None,
) -> "SWRResult[T]":
    """Give the cached value at once if it is young enough, and reload it when it is not fresh."""
    fresh_for, max_age = _duration("fresh_for", fresh_for), _duration("max_age", max_age)
    if max_age <= timedelta(0):
        raise ValueError("max_age must be more than zero")
    if not timedelta(0) <= fresh_for <= max_age:
        raise ValueError("fresh_for must be from zero to max_age")

    source = _Source(_redis_key("swr", key), loader, max_age, model)
    entry = await _in_thread(_read, source.key)
    if entry is None:
        return SWRResult(await source.load_shared(b""), "miss", source)
    if entry.age >= max_age:
        return SWRResult(await source.load_shared(entry.version), "expired", source)
    try:
        value = model.model_validate(entry.value) if model else entry.value
    except ValidationError:  # The model has changed since the entry was written.
        return SWRResult(await source.load_shared(entry.version), "miss", source)
    if entry.age < fresh_for:
        return SWRResult(value, "fresh", source)
    source.refresh_in_background(entry.version)
    return SWRResult(value, "stale", source)


@dataclass
class SWRResult(Generic[T]):
    """What `swr` returns: the value, and how fresh it was."""

    value: T
    status: Status
    _source: "_Source" = field(repr=False, compare=False)

    async def mutate(self, value: Any = ...) -> T:
        """Replace the cached value with this one or, if none is given, with the loader's."""
        if value is ...:
            value = await self._source.loader()
        await self._source.save(value)
        self.value = value
        return value


@dataclass
class _Source:
    """How one `swr` call loads and saves its entry."""

    key: str
    loader: Callable[[], Awaitable[Any]]
    max_age: timedelta
    model: Any

    async def save(self, value: Any, replaces: bytes | None = None) -> None:
        encoded = orjson.dumps(value.model_dump(mode="json") if self.model else value)
        await _in_thread(_write, self.key, encoded, self.max_age + _KEPT_AFTER_EXPIRY, replaces)

    async def load_shared(self, version: bytes) -> Any:
        """Wait for the load that is under way, or start it. Cancelling its starter ends it."""
        name = (asyncio.get_running_loop(), self.key, version, self.model)
        while (task := _loads.get(name)) and not task.done():
            await asyncio.wait([task])
            if not task.cancelled():
                return task.result()
        return await self._start(name, version)

    def refresh_in_background(self, version: bytes) -> None:
        name = (asyncio.get_running_loop(), self.key, version)
        if name not in _loads:
            self._start(name, version).add_done_callback(_log_failed_refresh)

    def _start(self, name: tuple[Any, ...], version: bytes) -> asyncio.Task[Any]:
        async def load() -> Any:
            value = await self.loader()
            await self.save(value, replaces=version)  # A `mutate` made meanwhile is newer.
            return value

        def forget(task: asyncio.Task[Any]) -> None:
            if _loads.get(name) is task:
                del _loads[name]

        _loads[name] = task = asyncio.create_task(load())
        task.add_done_callback(forget)
        return task


def _log_failed_refresh(task: asyncio.Task[Any]) -> None:
    if not task.cancelled() and (error := task.exception()):
        logger.warning("A loader of swr failed, so the stale value stays", exc_info=error)


def _duration(name: str, given: timedelta) -> timedelta:
    if not isinstance(given, timedelta):
        raise TypeError(f"{name} must be a timedelta, not {type(given).__name__}")
    return min(given, MAX_CACHE_TTL)


def _redis_key(kind: str, key: object) -> str:
    """The Redis key of an entry. It holds a digest, since the app's key is often a token."""
    digest = encryption.digest(str(key).encode(errors="surrogatepass"))
    return str(cache.make_key(f"app:{kind}:{digest}"))


def empty(barring: Iterable[UUID]) -> None:
    """Remove every entry, and for a day drop what the code of these runs writes."""
    client = get_redis_connection()
    with client.pipeline(transaction=False) as pipeline:
        for run_id in barring:
            pipeline.set(_bar_key(run_id), 1, ex=MAX_CACHE_TTL)
        pipeline.execute()
    start = re.sub(r"[][*?\\]", r"\\\g<0>", str(cache.make_key("app:")))
    cursor = None
    while cursor != 0:
        cursor, keys = client.scan(cursor or 0, f"{start}*", 1000)
        if keys:
            client.unlink(*keys)


def _bar_key(run_id: UUID | None) -> str:
    return str(cache.make_key(f"barred:{run_id}"))


class _Entry(NamedTuple):
    value: Any
    version: bytes
    age: timedelta


def _read(key: str) -> _Entry | None:
    pipeline = get_redis_connection().pipeline()
    fields, left = pipeline.hmget(key, "value", "version", "lifetime").pttl(key).execute()
    value, version, lifetime = fields
    if value is None:
        return None
    age = timedelta(milliseconds=int(lifetime) - left)  # By Redis's clock, which all share.
    return _Entry(orjson.loads(encryption.unseal(value)), version, age)


def _write(key: str, value: bytes, lifetime: timedelta, replaces: bytes | None = None) -> None:
    """Write an entry, if the stored version is `replaces` (empty for no entry, None for any)."""
    milliseconds = math.ceil(lifetime / timedelta(milliseconds=1))
    condition = [] if replaces is None else [replaces]
    arguments = [encryption.seal(value), uuid4().hex, milliseconds, *condition]
    get_redis_connection().eval(_WRITE, 2, key, _bar_key(calling_run.current()), *arguments)


async def _in_thread(command: Callable[..., T], *arguments: Any) -> T | None:
    try:
        return await asyncio.wrap_future(_threads.submit(copy_context().run, command, *arguments))
    except REDIS_FAULTS as error:
        logger.warning("The cache is unavailable: %s", error)
        return None
