"""Django's psycopg pool, as the server's own threads use it.

Other threads keep Django's usual connection each. So a graph that uses its own models, and holds
a connection while it waits for a language model, takes nothing from checkpoints or requests.
"""

import select
import time
from functools import cache
from typing import Any, ClassVar, Self

import psycopg
from django.conf import settings
from django.db import connections
from psycopg_pool import ConnectionPool, PoolTimeout

_LONGEST_WAIT_SECONDS = 60

_pools: dict[str, ConnectionPool] = {}


def use_on_this_thread() -> None:
    """Have this thread borrow a connection at each first query, and return it at `close()`."""
    plain: Any = connections["default"]
    pool = {
        "name": "agentserver",
        "connection_class": _Connection,
        "min_size": 0,
        "max_size": settings.POSTGRES_POOL_SIZE,
        # Each waiter asks for a new attempt every second, so no back-off outlasts an outage.
        "timeout": 1,
        "reconnect_timeout": 0,
    }
    options = {**plain.settings_dict["OPTIONS"], "pool": pool}
    ours = {"OPTIONS": options, "CONN_MAX_AGE": 0, "CONN_HEALTH_CHECKS": False}
    connections["default"] = _pooled(plain.__class__)({**plain.settings_dict, **ours})


def usage() -> tuple[int, int]:
    """How many connections the pool has, and how many of them are idle."""
    stats = _pools["default"].get_stats() if _pools else {}
    return stats.get("pool_size", 0), stats.get("pool_available", 0)


def close_pool() -> None:
    if pool := _pools.pop("default", None):
        pool.close()


class _Connection(psycopg.Connection[Any]):
    last_failure: ClassVar[tuple[float, str]] = (0, "")
    """When and why connecting last failed. The pool itself tells a waiter only of a timeout."""

    @classmethod
    def connect(cls, *args: Any, **kwargs: Any) -> Self:
        try:
            connection = super().connect(*args, **kwargs)
        except psycopg.OperationalError as error:
            cls.last_failure = time.monotonic(), str(error)
            raise
        if settings.PREPARED_STATEMENTS and not connection.is_behind_a_pooler():
            connection.prepare_threshold = 1
        return connection

    def is_behind_a_pooler(self) -> bool:
        """Whether a pooler is in between.

        It announces a process id of its own, and may change the backend at any commit.
        """
        return self.execute("SELECT pg_backend_pid()").fetchone() != (self.info.backend_pid,)

    def was_hung_up_on(self) -> bool:
        """Whether the server has closed this idle connection, which then has something to read."""
        poller = select.poll()
        poller.register(self.fileno(), select.POLLIN)
        return bool(poller.poll(0))


@cache
def _pooled(backend: Any) -> Any:
    class PooledDatabaseWrapper(backend):
        _connection_pools = _pools

        def get_new_connection(self, parameters: Any) -> Any:
            """Wait long for a busy pool, but fail within seconds if PostgreSQL is away.

            The pool's own health check would sleep for a second or more at each dead connection.
            """
            began = time.monotonic()
            while True:
                try:
                    connection = super().get_new_connection(parameters)
                except PoolTimeout:
                    failed_at, cause = _Connection.last_failure
                    if failed_at > began:
                        raise psycopg.OperationalError(cause) from None
                    if time.monotonic() - began > _LONGEST_WAIT_SECONDS:
                        raise psycopg.OperationalError("every connection is busy") from None
                    continue
                if not connection.was_hung_up_on():
                    return connection
                connection.close()
                self.pool.putconn(connection)

    return PooledDatabaseWrapper
