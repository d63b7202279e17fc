"""All that PostgreSQL and Redis hold, as text that can be searched."""

import re
import zlib
from contextlib import suppress

import psycopg

from threads.checkpoints import packing

_READS = {
    b"string": lambda redis, key: redis.get(key),
    b"hash": lambda redis, key: redis.hgetall(key),
    b"list": lambda redis, key: redis.lrange(key, 0, -1),
    b"set": lambda redis, key: redis.smembers(key),
    b"zset": lambda redis, key: redis.zrange(key, 0, -1),
    b"stream": lambda redis, key: redis.xrange(key),
    b"none": lambda redis, key: None,
}


def tables(deployment):
    query = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
    return {name for (name,) in deployment.sql(query)}


def dump(deployment):
    """The rows of each table, and of Redis. PostgreSQL undoes its own compression, and we ours."""
    found = {}
    with psycopg.connect(deployment.database_uri, autocommit=True) as connection:
        for table in tables(deployment):
            rows = connection.execute(f'SELECT * FROM "{table}"')
            found[table] = {" ".join(map(_text, row)) for row in rows}
    redis = deployment.redis
    found["redis"] = {f"{key} {_READS[redis.type(key)](redis, key)}" for key in redis.scan_iter()}
    return found


def having(dumped, pattern):
    """The rows that match, by their table."""
    found = {name: set(filter(re.compile(pattern).search, rows)) for name, rows in dumped.items()}
    return {name: rows for name, rows in found.items() if rows}


def _text(value):
    if isinstance(value, bytes):
        with suppress(ValueError, zlib.error):
            value = packing.unwrap(value)
    return str(value)
