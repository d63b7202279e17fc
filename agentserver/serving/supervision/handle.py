"""What a supervisor knows of one of its processes."""

import asyncio
import math
import os
import signal
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from agentserver.serving.supervision import messages
from agentserver.serving.supervision.messages import Begin, Report
from runs.losses import Ending

_LAST_WORDS_SECONDS = 0.2


class Handle:
    def __init__(self, begin: Begin, channel: socket.socket, changed: Callable[[], None]) -> None:
        self.name, self.is_first = begin.name, begin.is_first
        self.run = begin.claim.run if begin.claim else None
        """The run of a one-run process. A shared process has none."""
        self.pid: int | None = None
        self.report = Report(active=int(bool(self.run)))
        self.forgiven_at = 0.0
        self.ready_at: float | None = None
        self.libraries: list[str] = []
        self.failure: str | None = None
        self.nodes: dict[str, list[str]] = {}
        self.is_stopped = self.is_done = self.is_dead = False
        self.ending: Ending | None = None
        """Why the supervisor has killed it."""
        self.cut_at = math.inf
        self.asked_to_leave = self.is_over_memory = False
        self.hinted_at = 0.0
        self.waiting = 0
        """How many of its runs wait for another run."""
        self.told_to_stop: dict[str, float] = {}
        """The runs that should have stopped while it was silent, and since when."""
        self._grants = {0: 0}
        """The slots of the grant that is in force and of those sent since, by number."""
        self._changed = changed
        self._unsent = [begin]
        self._writer: asyncio.StreamWriter | None = None
        self._listening = asyncio.create_task(self._listen(channel))

    @property
    def is_leaving(self) -> bool:
        return self.asked_to_leave or self.report.leaving or self.is_dead or bool(self.ending)

    @property
    def takes_runs(self) -> bool:
        return bool(self.ready_at and not (self.run or self.is_leaving or self.is_stopped))

    @property
    def slots(self) -> int:
        return self._grants[max(self._grants)]

    @property
    def busy(self) -> int:
        """How many of the worker's slots it is using, or may use without asking."""
        return max(self.report.active - self.waiting, *self._grants.values())

    def grant(self, slots: int) -> None:
        if slots != self.slots:
            self._grants[number := max(self._grants) + 1] = slots
            self.send(messages.Grant(number, slots))

    def hint(self, passed_on: bool) -> None:
        self.hinted_at = time.monotonic()
        if not (self._writer and self._writer.transport.get_write_buffer_size()):
            self.send(messages.Hint(passed_on))

    def ask_to_leave(self, grace: float) -> None:
        self.asked_to_leave = True
        self.cut_at = min(self.cut_at, time.monotonic() + grace)
        self.send(messages.Leave(grace))

    def forgive_silence(self) -> None:
        """Do not hold against it the time for which it, or the whole machine, was stopped."""
        self.forgiven_at, self.told_to_stop = time.monotonic(), {}

    def kill(self, ending: Ending) -> None:
        if self.pid and not (self.ending or self.is_dead):
            self.ending = ending
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def send(self, message: Any) -> None:
        """Queue a message. It never waits, since the process may be frozen."""
        if not self._writer:
            self._unsent.append(message)
        elif not self._writer.is_closing():
            self._writer.write(messages.packed(message))

    def megabytes(self) -> float:
        """Its resident memory, or 0 if that cannot be read."""
        with suppress(OSError):
            pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
            return pages * os.sysconf("SC_PAGE_SIZE") / 2**20
        return 0

    async def hear_out(self) -> None:
        """Read the last words of a dead process. One that it forked may keep the channel open."""
        await asyncio.wait([self._listening], timeout=_LAST_WORDS_SECONDS)
        self._listening.cancel()

    async def _listen(self, channel: socket.socket) -> None:
        reader, self._writer = await asyncio.open_unix_connection(sock=channel)
        while self._unsent:
            self.send(self._unsent.pop(0))
        try:
            with suppress(EOFError, ConnectionError):
                while True:
                    self._take(await messages.areceive(reader))
                    self._changed()
        finally:
            self._writer.close()

    def _take(self, message: Any) -> None:
        match message:
            case Report():
                self.report = message
                self._grants = {n: slots for n, slots in self._grants.items() if n >= message.grant}
            case messages.Whereabouts(run_id, None):
                self.nodes.pop(run_id, None)
            case messages.Whereabouts(run_id, list() as nodes):
                self.nodes[run_id] = nodes
            case messages.Ready(libraries):
                self.ready_at, self.libraries = time.monotonic(), libraries
                self.report = replace(self.report, loop_at=self.ready_at, renewed_at=self.ready_at)
            case messages.Failed(text):
                self.failure = text
            case messages.Done():
                self.is_done = True
