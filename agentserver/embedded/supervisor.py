"""Keeps processes running: the server's own (API, worker, scheduler) and the services."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import IO, Protocol

from agentserver.embedded.child import Guarded
from agentserver.embedded.errors import EmbeddedError

FIRST_RETRY_SECONDS = 0.25
LAST_RETRY_SECONDS = 15
STABLE_AFTER_SECONDS = 60


def say(message: str) -> None:
    with suppress(OSError):  # The terminal may be gone.
        print(message, flush=True)


class Command:
    """One `agentserver` command as a child process, its output passed on to ours."""

    def __init__(self, name: str, launch: Callable[[], Guarded]) -> None:
        self.name = name
        self._launch = launch
        self.ready = False

    @property
    def running(self) -> bool:
        return self.child.poll() is None

    def start(self) -> None:
        self.ready = False
        self.child = self._launch()
        self._relay = threading.Thread(target=self._pass_on, args=[self.child.output], daemon=True)
        self._relay.start()

    def wait_for_last_output(self) -> None:
        self._relay.join(timeout=2)

    def _pass_on(self, output: IO[bytes]) -> None:
        announcement = f"{self.name} is ready".encode()
        with output:
            for line in output:
                # Unbuffered, since a daemon thread must hold no lock when the interpreter exits.
                with suppress(OSError):
                    os.write(1, line)
                self.ready = self.ready or announcement in line


def stop_together(commands: Sequence[Command], timeout: float) -> None:
    """Stop the commands, and kill those that outlast the timeout or a second Ctrl-C."""
    deadline = time.monotonic() + timeout
    try:
        for command in commands:
            command.child.ask_to_stop()
        for command in commands:
            command.child.wait_or_kill(max(0, deadline - time.monotonic()))
    finally:
        for command in commands:
            command.child.kill()
            command.wait_for_last_output()


class Restartable(Protocol):
    name: str

    @property
    def running(self) -> bool: ...

    def start(self) -> None: ...


class Restarter:
    """Restarts processes that have died, with a longer delay for one that keeps dying."""

    def __init__(self) -> None:
        self._due: dict[str, float] = {}
        self._last: dict[str, tuple[float, float]] = {}  # When it was started, after what delay.

    def check(self, processes: Iterable[Restartable]) -> None:
        for process in processes:
            if process.running:
                self._due.pop(process.name, None)
            elif process.name not in self._due:
                self._schedule(process.name)
            elif time.monotonic() >= self._due[process.name]:
                self._start(process)

    def _schedule(self, name: str) -> None:
        now = time.monotonic()
        started, delay = self._last.get(name, (now, 0))
        delay = 0 if now - started > STABLE_AFTER_SECONDS else delay
        delay = min(max(delay * 2, FIRST_RETRY_SECONDS), LAST_RETRY_SECONDS)
        self._due[name] = now + delay
        self._last[name] = (now + delay, delay)
        say(f"{name} stopped; starting it again in {delay:g} s")

    def _start(self, process: Restartable) -> None:
        del self._due[process.name]
        try:
            process.start()
        except (EmbeddedError, OSError) as error:
            say(str(error))
