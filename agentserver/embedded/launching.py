"""Starting the server's commands: each in a new Python, or as copies of one that is loaded."""

import json
import os
import select
import signal
import site
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from agentserver import cli
from agentserver.embedded.child import Child, Guarded
from agentserver.embedded.errors import EmbeddedError
from agentserver.embedded.supervisor import Command

# On macOS, system libraries that some imports start do not survive a fork.
CAN_FORK = sys.platform == "linux"


class Launcher:
    """Starts each command in a new Python, with the environment that it was given."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = _with_server_on_path(environ)

    def launch(self, arguments: Sequence[str], hold: Sequence[int]) -> Guarded:
        return self._run([*cli.PROGRAM, *arguments], hold=hold)

    def is_current(self) -> bool:
        """Whether a command would get the code that is on disk now."""
        return True

    def close(self) -> None:
        """Release what was kept for later commands."""

    def _run(
        self, command: Sequence[str], *, hold: Sequence[int] = (), pass_fds: Sequence[int] = ()
    ) -> Child:
        return Child(
            command,
            hold=hold,
            pass_fds=pass_fds,
            env=self._environ,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )


class ForkingLauncher(Launcher):
    """Has `agentserver.embedded.forkserver` start each command. That begins to load at once."""

    def __init__(self, environ: Mapping[str, str], settings: str | None) -> None:
        super().__init__(environ)
        self._settings = settings
        self._server = Command("forkserver", self._start_server)
        self._server.start()

    def launch(self, arguments: Sequence[str], hold: Sequence[int]) -> Guarded:
        if not self._server.running:
            self.close()
            self._server.start()
        reading, writing = os.pipe()
        output, its_output = os.fdopen(reading, "rb"), os.fdopen(writing, "wb")
        report, its_report = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with its_output, its_report, suppress(ConnectionError):
            pipes = [its_output.fileno(), its_report.fileno()]
            socket.send_fds(self._requests, [json.dumps(arguments).encode()], pipes)
        if pid := _read_number(report):
            copy = Guarded(_Copy(pid, output, report), hold=hold)
            with suppress(ConnectionError):
                report.send(b"\n")
            return copy
        output.close()
        report.close()
        self._server.child.wait()
        self.close()
        raise EmbeddedError("The server could not be loaded; the cause is above.")

    def is_current(self) -> bool:
        try:
            self._requests.send(b"[]")
            return self._requests.recv(16) == b"true"
        except OSError:
            return False

    def close(self) -> None:
        self._requests.close()
        self._server.child.kill()
        self._server.wait_for_last_output()

    def _start_server(self) -> Child:
        self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            command = [*cli.PYTHON, "-m", "agentserver.embedded.forkserver", str(theirs.fileno())]
            command += [self._settings] if self._settings else []
            return self._run(command, pass_fds=[theirs.fileno()])


class _Copy:
    """A child of the fork server, with what `Guarded` uses of `subprocess.Popen`."""

    def __init__(self, pid: int, output: IO[bytes], report: socket.socket) -> None:
        self.pid = pid
        self.stdout: IO[bytes] | None = output
        self._report = report
        self._status: int | None = None

    def poll(self) -> int | None:
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)
        return None

    def wait(self, timeout: float | None = None) -> int:
        if self._status is None:
            if not select.select([self._report], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(str(self.pid), timeout or 0)
            # With no status, the fork server has died. `Guarded` then kills the copy.
            status = _read_number(self._report)
            self._status = -signal.SIGKILL if status is None else status
            self._report.close()
        return self._status

    def send_signal(self, sig: int) -> None:
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, sig)


def _read_number(report: socket.socket) -> int | None:
    try:
        return int(report.recv(32))
    except (ConnectionError, ValueError):
        return None


def _with_server_on_path(environ: Mapping[str, str]) -> dict[str, str]:
    """Add this checkout to PYTHONPATH if it is not installed, so that a child can import it."""
    home = Path(__file__).resolve().parents[2]
    if home in [Path(directory).resolve() for directory in site.getsitepackages()]:
        return dict(environ)
    paths = filter(None, [environ.get("PYTHONPATH"), str(home)])
    return {**environ, "PYTHONPATH": os.pathsep.join(paths)}
