"""A handle on one real process, with its log."""

import os
import signal
import socket

import psutil

from agentserver.embedded.child import Child
from tests.harness import forking
from tests.harness.session import scratch_dir
from tests.harness.waiting import eventually

START_TIMEOUT = 180
MAX_REPORTED_CHARACTERS = 12_000

_started = []


def free_port():
    """A loopback port that the system will hand to nobody else for the next minute."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        with socket.create_connection(address):
            server.accept()[0].close()  # Closing first leaves the port in TIME_WAIT.
    return address[1]


class Process:
    def __init__(self, name, command, *, url=None, forked=False, **options):
        """If `forked`, the command is only the arguments of `agentserver`."""
        self.name = name
        self.url = url
        self.log_path = scratch_dir() / f"{name}.log"
        with self.log_path.open("ab") as log:
            if forked:
                self._child = forking.start(command, stdout=log.name, stderr=log.name, **options)
            else:
                self._child = Child(command, stdout=log, stderr=log, **options)
        self.pid = self._child.pid
        self._test_began_at = 0
        _started.append(self)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.resume()
        self._child.stop(timeout=60)

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    @property
    def running(self):
        return self._child.poll() is None

    def wait_for_log(self, text, timeout=START_TIMEOUT, count=1):
        """Waits until `text` has been logged `count` times; fails at once if the process ends."""

        def logged():
            was_running = self.running
            found = self.log.count(text) >= count
            assert found or was_running, f"{self.name} ended before {text!r}:\n{self.log}"
            return found

        eventually(logged, timeout)

    def wait_until_ready(self):
        self.wait_for_log(f"{self.name} is ready")
        return self

    def wait(self, timeout=60):
        """Returns the exit status."""
        return self._child.wait(timeout)

    def send_signal(self, number):
        self._child.send_signal(number)

    def terminate(self):
        """Sends SIGTERM and returns at once; follow it with `wait`."""
        self.send_signal(signal.SIGTERM)

    def kill(self):
        """Sends SIGKILL and returns when the process is gone."""
        self._child.kill()

    def pause(self):
        """Freezes it together with its children, as when a machine stands still."""
        os.killpg(self.pid, signal.SIGSTOP)

    def resume(self):
        if self.running:
            os.killpg(self.pid, signal.SIGCONT)

    def executors(self):
        """The ids of a worker's processes that execute runs, which its fork server has started."""
        servers = psutil.Process(self.pid).children()
        return sorted(each.pid for server in servers for each in server.children())


def begin_test():
    _started[:] = [process for process in _started if process.running]
    for process in _started:
        process._test_began_at = len(process.log)


def logs_of_this_test():
    """Yields a title and the text for each process that logged since the test began."""
    for process in _started:
        if text := process.log[process._test_began_at :]:
            yield f"{process.name} (pid {process.pid})", text[-MAX_REPORTED_CHARACTERS:]
