"""Redis clients that give up quickly: nothing that matters lives only there."""

from functools import cache
from typing import Any

import redis
import redis.asyncio
from django.conf import settings

REDIS_FAULTS = (redis.RedisError, OSError)

OPTIONS: dict[str, Any] = {"protocol": 2, "socket_connect_timeout": 1, "socket_timeout": 10}
_READERS = 16


def key(*parts: object) -> str:
    """A Redis key under the deployment's prefix."""
    return settings.REDIS_KEY_PREFIX + ":".join(map(str, parts))


@cache
def client() -> redis.Redis:
    return redis.Redis.from_url(settings.REDIS_URI, **OPTIONS)


@cache
def async_client() -> redis.asyncio.Redis:
    """The client for the process's event loop. Its few connections serve any number of streams."""
    pool = redis.asyncio.BlockingConnectionPool.from_url(
        settings.REDIS_URI, max_connections=_READERS, timeout=None, **OPTIONS
    )
    return redis.asyncio.Redis(connection_pool=pool)
