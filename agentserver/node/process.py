"""One Node process: its socket, its output, and its end. A thread of its own watches it."""

import json
import logging
import os
import selectors
import signal
import socket
import subprocess
import threading
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any, Literal, Protocol

from django.conf import settings

from agentserver import project
from agentserver.node import launching
from agentserver.node.errors import NodeDied

logger = logging.getLogger("agentserver.node")

_TICK_SECONDS = 0.25
_READ_BYTES = 2**18


class Receiver(Protocol):
    """Takes what Node sends for one call. It is called on the watching thread."""

    is_run: bool

    def receive(self, arrived: list[bytes] | NodeDied) -> None: ...


class NodeProcess:
    """`lasting` receives the frames that belong to no call."""

    def __init__(self, lasting: Receiver, *, is_replacement: bool) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._child = subprocess.Popen(
                [*launching.command(), "replacement" if is_replacement else "first"],
                env=launching.environment(),
                cwd=project.current().root,
                stdin=theirs.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # So that the programs that it starts can be ended with it.
            )
        self._socket.setblocking(False)
        self._lock = threading.Lock()
        self._receivers: dict[int, Receiver] = {0: lasting}
        self._unsent = bytearray()
        self._selector = selectors.DefaultSelector()
        self._imports = 1  # Its own start counts as one.
        self._is_defied = False
        self._silent_seconds = 0.0
        self._verdict: tuple[str, Literal["crash", "stall", "other"]] | None = None
        self.is_alive = True
        self._selector.register(self._socket, selectors.EVENT_READ)
        threading.Thread(target=self._watch, name="node", daemon=True).start()

    def attach(self, number: int, receiver: Receiver) -> None:
        with self._lock:
            if not self.is_alive:
                raise NodeDied("had ended", "other", 0)
            self._receivers[number] = receiver

    def detach(self, number: int, *, was_stopped: bool = True) -> None:
        """Forget a call. One that would not stop costs Node its life if that stays silent."""
        with self._lock:
            self._receivers.pop(number, None)
            self._is_defied |= not was_stopped

    def send(self, line: bytes) -> None:
        """Send a frame from any thread. It never blocks, since Node may be busy for long."""
        with self._lock:
            if self.is_alive:
                was_waiting = bool(self._unsent)
                self._unsent += line + b"\n"
                if not was_waiting:
                    self._write(is_watched=False)

    def _write(self, *, is_watched: bool) -> None:
        with suppress(BlockingIOError, ConnectionError):
            del self._unsent[: self._socket.send(self._unsent)]
        if bool(self._unsent) != is_watched:
            wanted = selectors.EVENT_WRITE if self._unsent else 0
            self._selector.modify(self._socket, selectors.EVENT_READ | wanted)

    def _watch(self) -> None:
        assert self._child.stdout
        output = self._child.stdout.fileno()
        os.set_blocking(output, False)
        self._selector.register(output, selectors.EVENT_READ)
        try:
            self._relay(output)
        except Exception:
            logger.exception("The Node process cannot be followed")
        self._bury(output)

    def _relay(self, output: int) -> None:
        rest, looked_at = bytearray(), time.monotonic()
        while True:
            ready = self._selector.select(_TICK_SECONDS)
            # At most a tick, so that time for which this process was frozen does not count.
            self._silent_seconds += min(time.monotonic() - looked_at, _TICK_SECONDS)
            looked_at = time.monotonic()
            self._end_if_stalled(self._silent_seconds)
            for key, events in ready:
                if key.fd == output:
                    if not _log_output(output):
                        self._selector.unregister(output)
                    continue
                if events & selectors.EVENT_WRITE:
                    with self._lock:
                        self._write(is_watched=True)
                if events & selectors.EVENT_READ:
                    try:
                        data = self._socket.recv(_READ_BYTES)
                    except ConnectionError:
                        return
                    if not data:
                        return
                    rest += data
                    if b"\n" in data:
                        *lines, last = bytes(rest).split(b"\n")
                        rest = bytearray(last)
                        self._deliver(lines)

    def _deliver(self, lines: list[bytes]) -> None:
        by_call = defaultdict(list)
        for line in lines:
            number, _, frame = line.partition(b" ")
            if number == b"0" and frame.startswith(b'["tell"'):
                self._note(*json.loads(frame)[1:])
            else:
                by_call[int(number)].append(frame)
        for call, frames in by_call.items():
            if receiver := self._receivers.get(call):
                receiver.receive(frames)

    def _note(self, method: str, arguments: list[Any]) -> None:
        if method == "alive":  # Only a timer says so. A loop that blocks Node can still print.
            self._silent_seconds, self._is_defied = 0, False
        elif method == "loading":
            self._silent_seconds = 0
            self._imports += arguments[0]
        elif method == "log" and (text := arguments[1].rstrip()):
            logger.log(getattr(logging, arguments[0]), "%s", text, extra={"fields": arguments[2]})

    def _end_if_stalled(self, seconds: float) -> None:
        """A run that is alone may block until its timeout, as in a worker's own process."""
        with self._lock:
            calls = [each for number, each in self._receivers.items() if number]
        is_alone = len(calls) == 1 and calls[0].is_run
        if self._is_defied and seconds >= settings.LEASE_SECONDS and not self._imports:
            self._kill("was killed, because a run in it would not stop", "other")
        elif 0 < settings.STALL_SECONDS <= seconds and not (is_alone or self._imports):
            self._kill(f"was killed, because it had been blocked for {seconds:.0f} s", "stall")

    def _kill(self, how: str, cause: Literal["stall", "other"]) -> None:
        self._verdict = self._verdict or (how, cause)
        self._child.kill()

    def _bury(self, output: int) -> None:
        with suppress(subprocess.TimeoutExpired):  # Its socket closes just before it ends.
            self._child.wait(1)
        with suppress(ProcessLookupError):
            os.killpg(self._child.pid, signal.SIGKILL)
        how, cause = self._verdict or (_ending(self._child.wait()), "crash")
        with suppress(BlockingIOError):
            while _log_output(output):
                pass
        with self._lock:
            self.is_alive = False
            receivers = [each for number, each in self._receivers.items() if number]
        logger.warning("The Node process %s. The next call starts another.", how)
        runs = sum(each.is_run for each in receivers)
        for receiver in receivers:
            receiver.receive(NodeDied(how, cause, runs - receiver.is_run))
        self._child.wait()
        for resource in (self._selector, self._socket, self._child.stdout):
            assert resource
            resource.close()


def _log_output(descriptor: int) -> bool:
    """Log what Node itself, or a program that it started, has printed. False at the end."""
    data = os.read(descriptor, _READ_BYTES)
    if text := data.decode(errors="replace").rstrip():
        logger.warning("%s", text)
    return bool(data)


def _ending(status: int) -> str:
    if status >= 0:
        return f"ended with exit code {status}"
    with suppress(ValueError):
        return f"ended with signal {-status} ({signal.Signals(-status).name})"
    return f"ended with signal {-status}"
