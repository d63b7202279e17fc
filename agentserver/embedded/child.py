"""A child process that cannot outlive its parent."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Protocol

# Its input is a pipe that only the parent holds, so `read` returns when the parent is gone,
# however it went. The child then has ten seconds to stop by itself.
GUARD = """
read -r _
kill -s "$2" "$1"; kill -s CONT "$1"
waited=0
while [ $waited -lt 100 ] && kill -s 0 "$1"; do sleep 0.1; waited=$((waited + 1)); done
kill -s KILL -- "-$1"
"""


class Process(Protocol):
    """The part of `subprocess.Popen` that `Guarded` uses."""

    pid: int
    stdout: IO[bytes] | None

    def poll(self) -> int | None: ...

    def wait(self, timeout: float | None = None) -> int: ...

    def send_signal(self, sig: int) -> None: ...


class Guarded:
    """A process that leads a session of its own, and is stopped when this process is gone.

    The file descriptors in `hold` stay open until it has ended, even if this process is killed.
    """

    def __init__(
        self,
        process: Process,
        *,
        stop_signal: signal.Signals = signal.SIGTERM,
        hold: Sequence[int] = (),
    ) -> None:
        self._stop_signal = stop_signal
        self._process = process
        self.pid = process.pid
        self.output = process.stdout
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", GUARD, "guard", str(self.pid), stop_signal.name.removeprefix("SIG")],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
            start_new_session=True,
            pass_fds=hold,
        )

    def poll(self) -> int | None:
        """The exit status, or None while it runs."""
        if (status := self._process.poll()) is not None:
            self._clean_up()
        return status

    def wait(self, timeout: float | None = None) -> int:
        status = self._process.wait(timeout)
        self._clean_up()
        return status

    def send_signal(self, number: signal.Signals) -> None:
        self._process.send_signal(number)

    def ask_to_stop(self) -> None:
        self.send_signal(self._stop_signal)

    def stop(self, timeout: float = 30) -> int:
        self.ask_to_stop()
        return self.wait_or_kill(timeout)

    def wait_or_kill(self, timeout: float) -> int:
        try:
            return self.wait(timeout)
        except subprocess.TimeoutExpired:
            return self.kill()

    def kill(self) -> int:
        self.send_signal(signal.SIGKILL)
        return self.wait()

    def _clean_up(self) -> None:
        """Kill what the child left in its process group, and then the guard."""
        if self._guard.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
            self._guard.kill()
            self._guard.communicate()


class Child(Guarded):
    """Runs `command` in a session of its own, so that Ctrl-C reaches only the parent.

    Options other than those of `Guarded` are those of `subprocess.Popen`.
    """

    def __init__(
        self,
        command: Sequence[str | Path],
        *,
        stop_signal: signal.Signals = signal.SIGTERM,
        hold: Sequence[int] = (),
        **options: Any,
    ) -> None:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, start_new_session=True, **options
        )
        super().__init__(process, stop_signal=stop_signal, hold=hold)
