"""A psycopg connection that notices when its server is demoted, or stops answering."""

import os
import select
import socket
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from functools import partial
from typing import Any, ClassVar, Self

import psycopg
from django.conf import settings
from psycopg.errors import ReadOnlySqlTransaction

_SILENCE_SECONDS = 5
"""After this long with no reply, a second connection asks whether the statement is executing."""
_PROBE_SECONDS = 3
_SEND_BUFFER_BYTES = 4 * 2**20

_ANY = 0
"""Stands for every backend, when the server is there but has no room to be asked."""

_probing = threading.Lock()


class _Bounded(psycopg.Connection[Any]):
    """Calls `on_silence` whenever the server has said nothing for `silence_seconds` seconds."""

    silence_seconds: ClassVar[float] = _PROBE_SECONDS

    def on_silence(self) -> None:
        self.give_up("the server does not answer")

    def give_up(self, why: str) -> None:
        self.pgconn.finish()
        raise psycopg.OperationalError(why)

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        return super().wait(self._timed(gen), *args, **kwargs)

    def _timed(self, operation: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        ready, heard_at = None, time.monotonic()
        while True:
            try:
                wanted = operation.send(ready)
            except StopIteration as end:
                return end.value
            if ready := (yield wanted):
                heard_at = time.monotonic()
            elif time.monotonic() - heard_at > self.silence_seconds:
                self.on_silence()
                heard_at = time.monotonic()


class Connection(_Bounded):
    silence_seconds = _SILENCE_SECONDS
    last_failure: ClassVar[tuple[float, str]] = (0, "")
    """When and why connecting last failed. The pool itself tells a waiter only of a timeout."""
    _last_fault: ClassVar[float] = 0
    """When a connection last found its server demoted or frozen. Older ones share that server."""
    _last_probe: ClassVar[tuple[float, set[int] | None]] = (0, None)

    _behind_a_pooler = False

    @classmethod
    def connect(cls, *args: Any, **kwargs: Any) -> Self:
        try:
            connection = super().connect(*args, **kwargs)
            connection._set_up(partial(_Bounded.connect, *args, **kwargs))
        except psycopg.OperationalError as error:
            Connection.last_failure = time.monotonic(), str(error)
            raise
        return connection

    def _set_up(self, connect_again: Callable[[], _Bounded]) -> None:
        self._connect_again, self._made_at = connect_again, time.monotonic()
        self._made_read_only = self._is_read_only()
        self._widen_unix_socket()
        # A pooler announces a process id of its own, and may change the backend at any commit.
        backend = self.execute("SELECT pg_backend_pid()").fetchone()
        self._behind_a_pooler = backend != (self.info.backend_pid,)
        if settings.PREPARED_STATEMENTS and not self._behind_a_pooler:
            self.prepare_threshold = 1

    def _widen_unix_socket(self) -> None:
        """Let a large value go in few writes, since libpq moves all the rest after each one.

        TCP widens its own buffer, unless it is given a size.
        """
        with suppress(OSError), socket.socket(fileno=os.dup(self.fileno())) as own:
            if own.family == socket.AF_UNIX:
                own.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)

    def is_fit(self, wanted_since: float) -> bool:
        """Whether this idle connection may be used. A read-only server is looked up each time."""
        if self._made_at < (wanted_since if self._made_read_only else self._last_fault):
            return False
        return not self._has_input()  # If it has, the server has closed it.

    def wait(self, gen: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            result = super().wait(gen, *args, **kwargs)
        except ReadOnlySqlTransaction:
            self.give_up("the server is read-only")
        if self._became_read_only():  # What it has just read may be out of date.
            self.give_up("the server has become read-only")
        return result

    def give_up(self, why: str) -> None:
        Connection._last_fault = time.monotonic()
        super().give_up(why)

    def on_silence(self) -> None:
        executing = self._executing_backends()
        ours = executing is not None and (
            self._behind_a_pooler or _ANY in executing or self.info.backend_pid in executing
        )
        if not (ours or self._has_input()):
            super().on_silence()

    def _executing_backends(self) -> set[int] | None:
        """Ask the server afresh, once for all that wait. None if it does not answer."""
        asked_at = time.monotonic()
        with _probing:
            if self._last_probe[0] < asked_at:
                found = _probe(self._connect_again)
                Connection._last_probe = time.monotonic(), found
            return self._last_probe[1]

    def _is_read_only(self) -> bool:
        names = b"default_transaction_read_only", b"in_hot_standby"
        return any(self.pgconn.parameter_status(name) == b"on" for name in names)

    def _became_read_only(self) -> bool:
        return not (self.closed or self._made_read_only) and self._is_read_only()

    def _has_input(self) -> bool:
        poller = select.poll()
        poller.register(self.fileno(), select.POLLIN)
        return bool(poller.poll(0))


def _probe(connect: Callable[[], _Bounded]) -> set[int] | None:
    try:
        with closing(connect()) as probe:
            # The state is "disabled" where track_activities is off.
            busy = "SELECT pid FROM pg_stat_activity WHERE state IN ('active', 'disabled')"
            return {pid for (pid,) in probe.execute(busy)}
    except psycopg.Error as error:
        # An error at connecting has no SQLSTATE.
        is_full = any(words in str(error) for words in ("too many", "slots are reserved"))
        return {_ANY} if is_full else None
