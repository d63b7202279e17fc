"""The parent of a worker's run processes.

Forking is safe only where there are no threads and no connections, and the supervisor has both.
So it forks this server before it has either, and asks it for every process from then on.
"""

import gc
import os
import select
import signal
import socket
import sys
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

from billiard.util import set_pdeathsig
from django.core.cache import caches
from django.db import connections

from agentserver.serving.supervision import messages, preloading

SUPERVISORS_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
"""A terminal or a service manager sends these to every process, and the supervisor acts on them."""

Target = Callable[[socket.socket], NoReturn]


@dataclass(frozen=True)
class News:
    """What has become of a process."""

    name: str
    pid: int | None
    """None if it could not be forked."""
    stopped: bool = False
    status: int | None = None
    """Its exit code, or the negative number of the signal that ended it."""


class ForkServer:
    """The supervisor's end. Each process calls `target` with its channel to the supervisor."""

    def __init__(self, target: Target) -> None:
        connections.close_all()  # A project's own Django app may have opened one.
        caches.close_all()
        gc.freeze()  # Pages that the collector never writes to stay shared.
        self.news, theirs = socket.socketpair()
        self.pid = _fork(lambda: _Server(theirs, target).serve(), closing=[self.news])
        theirs.close()

    def fork(self, name: str) -> socket.socket:
        """Ask for a process, and give the channel to it."""
        ours, theirs = socket.socketpair()
        with theirs, suppress(OSError):  # If the server has gone, `news` shows it.
            self.news.sendall(messages.packed(name))
            socket.send_fds(self.news, [b"\0"], [theirs.fileno()])
        return ours

    def preload(self, modules: list[str]) -> None:
        with suppress(OSError):
            self.news.sendall(messages.packed(modules))

    def close(self) -> None:
        """End the server, and with it any process that is left."""
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)


class _Server:
    def __init__(self, supervisor: socket.socket, target: Target) -> None:
        self._supervisor, self._target = supervisor, target
        self._names: dict[int, str] = {}
        self._to_import: deque[str] = deque()
        self._signalled, self._alarm = socket.socketpair()

    def serve(self) -> None:
        for number in SUPERVISORS_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        self._alarm.setblocking(False)
        signal.set_wakeup_fd(self._alarm.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        with suppress(EOFError, ConnectionError):
            while True:
                self._do_one_thing()
        for pid in self._names:
            os.kill(pid, signal.SIGKILL)

    def _do_one_thing(self) -> None:
        sources = [self._signalled, self._supervisor]
        ready, _, _ = select.select(sources, [], [], 0 if self._to_import else None)
        if self._signalled in ready:
            self._signalled.recv(4096)
            self._reap()
        elif not ready:
            preloading.load(self._to_import.popleft())
            gc.freeze()
        elif isinstance(request := messages.receive(self._supervisor), str):
            self._start(request)
        else:
            self._to_import += request

    def _start(self, name: str) -> None:
        _, (descriptor,), _, _ = socket.recv_fds(self._supervisor, 1, 1)
        with socket.socket(fileno=descriptor) as channel:
            channel.set_inheritable(False)
            ours = [self._supervisor, self._signalled, self._alarm]
            try:
                pid = _fork(partial(self._target, channel), closing=ours)
            except OSError:
                traceback.print_exc()
                self._tell(News(name, None, status=1))
            else:
                self._names[pid] = name
                self._tell(News(name, pid))

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while (found := os.waitpid(-1, os.WNOHANG | os.WUNTRACED | os.WCONTINUED))[0]:
                pid, status = found
                if pid not in self._names:
                    continue
                if os.WIFSTOPPED(status) or os.WIFCONTINUED(status):
                    self._tell(News(self._names[pid], pid, stopped=os.WIFSTOPPED(status)))
                else:
                    code = os.waitstatus_to_exitcode(status)
                    self._tell(News(self._names.pop(pid), pid, status=code))

    def _tell(self, news: News) -> None:
        self._supervisor.sendall(messages.packed(news))


def _fork(body: Callable[[], None], closing: list[socket.socket]) -> int:
    """Run `body` in a process that dies with this one, and never returns into its callers."""
    sys.stdout.flush()
    sys.stderr.flush()
    parent = os.getpid()
    if pid := os.fork():
        return pid
    try:
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for inherited in closing:
            inherited.close()
        with suppress(OSError):  # Without it, a process ends when it finds its channel closed.
            set_pdeathsig(signal.SIGKILL)
        if os.getppid() == parent:
            body()
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)
