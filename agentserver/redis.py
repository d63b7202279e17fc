"""Redis clients that give up quickly, since nothing that matters lives only there.

One thread in each serving process tries a write every second. So the others need not each find
out that Redis is frozen, and all connections are made anew after a failover.
"""

import logging
import threading
import time
from functools import cache
from typing import Any

import redis
import redis.asyncio
from django.conf import settings

logger = logging.getLogger(__name__)

REDIS_FAULTS = (redis.RedisError, OSError)

OPTIONS: dict[str, Any] = {"protocol": 2, "socket_connect_timeout": 1, "socket_timeout": 4}
_READERS = 16
_OUTAGE_SECONDS = 2


class _Health:
    epoch = 0
    unwritten_since: float | None = None
    unanswered_since: float | None = None


def epoch() -> int:
    """Rises whenever the address may have come to name another server."""
    return _Health.epoch


def takes_no_writes() -> bool:
    """Whether Redis has been away, full or read-only for some seconds."""
    return _has_lasted(_Health.unwritten_since)


def is_silent() -> bool:
    """Whether Redis has kept a call waiting for some seconds. A refusal costs no wait."""
    return _has_lasted(_Health.unanswered_since)


def note_write() -> None:
    """Record that Redis has just taken a write."""
    _Health.unwritten_since = _Health.unanswered_since = None


def key(*parts: object) -> str:
    return settings.REDIS_KEY_PREFIX + ":".join(map(str, parts))


class Pool(redis.ConnectionPool):
    """Reconnects a connection from an earlier epoch before it is used."""

    def get_connection(self, *args: Any, **kwargs: Any) -> Any:
        if _is_stale(connection := super().get_connection(*args, **kwargs)):
            connection.disconnect()
        return connection


class _AsyncPool(redis.asyncio.BlockingConnectionPool):
    async def get_connection(self, *args: Any, **kwargs: Any) -> Any:
        if _is_stale(connection := await super().get_connection(*args, **kwargs)):
            await connection.disconnect(nowait=True)
        return connection


@cache
def client() -> redis.Redis:
    return redis.Redis(connection_pool=Pool.from_url(settings.REDIS_URI, **OPTIONS))


@cache
def async_client() -> redis.asyncio.Redis:
    """For the process's lasting loop. Its few connections serve any number of streams."""
    pool = _AsyncPool.from_url(
        settings.REDIS_URI, max_connections=_READERS, timeout=None, **OPTIONS
    )
    return redis.asyncio.Redis(connection_pool=pool)


def try_a_write(through: redis.Redis | None = None) -> None:
    (through or client()).set(key("health"), 1, ex=60)


@cache
def start_watching() -> None:
    threading.Thread(target=_watch, name="redis", daemon=True).start()


def _watch() -> None:
    own = redis.Redis(connection_pool=Pool.from_url(settings.REDIS_URI, **OPTIONS))
    is_failing = False
    while True:
        _Health.unwritten_since = _Health.unwritten_since or time.monotonic()
        _Health.unanswered_since = _Health.unanswered_since or time.monotonic()
        try:
            try_a_write(own)
        except REDIS_FAULTS as error:
            if not isinstance(error, redis.TimeoutError):
                _Health.unanswered_since = None
            own.connection_pool.disconnect()
            if not is_failing:
                logger.warning("Redis takes no writes: %s", error)
            is_failing = True
        else:
            _Health.epoch += is_failing
            note_write()
            is_failing = False
        time.sleep(0.2 if is_failing else 1)


def _has_lasted(since: float | None) -> bool:
    return since is not None and time.monotonic() - since > _OUTAGE_SECONDS


def _is_stale(connection: Any) -> bool:
    was, connection.epoch = getattr(connection, "epoch", _Health.epoch), _Health.epoch
    return was != connection.epoch
