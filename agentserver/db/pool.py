"""Django's psycopg pool, as the server's own threads use it.

Other threads keep Django's usual connection each. So a graph that uses its own models, and holds
a connection while it waits for a language model, takes nothing from checkpoints or requests.
"""

import time
from functools import cache
from typing import Any

import psycopg
from django.conf import settings
from django.db import connections
from psycopg_pool import ConnectionPool, PoolTimeout

from agentserver.db.connection import Connection

_LONGEST_WAIT_SECONDS = 60

_pools: dict[str, ConnectionPool] = {}


def use_on_this_thread(*, shared: bool = True) -> None:
    """Have this thread borrow a connection at each first query, and return it at `close()`.

    Unless `shared`, the thread has a pool of one to itself, and never waits for another.
    """
    plain: Any = connections["default"]
    pool = {
        "name": "agentserver",
        "connection_class": Connection,
        "min_size": 0,
        "max_size": settings.POSTGRES_POOL_SIZE if shared else 1,
        # Each waiter asks for a new attempt every second, so no back-off outlasts an outage.
        "timeout": 1,
        "reconnect_timeout": 0,
    }
    options = {**plain.settings_dict["OPTIONS"], "pool": pool}
    ours = {"OPTIONS": options, "CONN_MAX_AGE": 0, "CONN_HEALTH_CHECKS": False}
    connections["default"] = wrapper = _pooled(plain.__class__)({**plain.settings_dict, **ours})
    wrapper._connection_pools = _pools if shared else {}


def usage() -> tuple[int, int]:
    """How many connections the pool has, and how many of them are idle."""
    stats = _pools["default"].get_stats() if _pools else {}
    return stats.get("pool_size", 0), stats.get("pool_available", 0)


def close_pool() -> None:
    if pool := _pools.pop("default", None):
        pool.close()


@cache
def _pooled(backend: Any) -> Any:
    class PooledDatabaseWrapper(backend):
        def get_new_connection(self, parameters: Any) -> Any:
            """Wait long for a busy pool, but fail within seconds if PostgreSQL is away.

            The pool's own health check would sleep for a second or more at each dead connection.
            """
            began = time.monotonic()
            while True:
                try:
                    connection = super().get_new_connection(parameters)
                except PoolTimeout:
                    failed_at, cause = Connection.last_failure
                    if failed_at > began:
                        raise psycopg.OperationalError(cause) from None
                    if time.monotonic() - began > _LONGEST_WAIT_SECONDS:
                        raise psycopg.OperationalError("every connection is busy") from None
                    continue
                if connection.is_fit(began):
                    return connection
                connection.close()
                self.pool.putconn(connection)

    return PooledDatabaseWrapper
