"""The life of a process that executes runs under a supervisor."""

import atexit
import faulthandler
import math
import os
import queue
import signal
import socket
import sys
import threading
import time
import traceback
from contextlib import ExitStack, suppress
from typing import Any, NoReturn

from celery import signals
from django.conf import settings

from agentserver import graphs
from agentserver.background import eventloop
from agentserver.runtime import calling_run
from agentserver.serving import process
from agentserver.serving.supervision import messages, preloading
from agentserver.serving.supervision.forkserver import SUPERVISORS_SIGNALS
from agentserver.serving.supervision.messages import Begin, Grant, Hint, Leave, Report
from runs.execution import vouching, whereabouts
from runs.execution.worker import Supervision, Worker


def main(channel: socket.socket) -> NoReturn:
    """Do as the supervisor says, and end as a Python program does."""
    with suppress(Exception):  # A project's settings may have replaced stderr.
        faulthandler.enable()  # So that the log shows the line at which a C extension crashed.
    if numpy := sys.modules.get("numpy.random"):
        numpy.seed()  # Python reseeds its own generator at a fork, and NumPy does not.
    _Child(channel, messages.receive(channel)).live()
    process.exit_soon(0)
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    os._exit(0)


class _Child:
    def __init__(self, channel: socket.socket, begin: Begin) -> None:
        self._channel, self._begin = channel, begin
        self._sending = threading.Lock()
        self._report_due = threading.Event()
        self._leave: queue.SimpleQueue[float] = queue.SimpleQueue()
        self._leaving = False
        self._loop_at = time.monotonic()
        supervision = Supervision(begin.name, begin.has_siblings, self._report_due.set)
        self._worker = Worker(begin.most_slots, begin.graphs, supervision)

    def live(self) -> None:
        self._take_signals()
        os.register_at_fork(after_in_child=self._disown)
        threading.Thread(target=self._obey, name="orders", daemon=True).start()
        whereabouts.listeners.append(lambda *where: self._send(messages.Whereabouts(*where)))
        try:
            with preloading.noting() as libraries:
                resources = self._load()
        except BaseException as error:
            is_explained = isinstance(error, SystemExit) and isinstance(error.code, str)
            self._send(messages.Failed(str(error) if is_explained else traceback.format_exc()))
            return
        with resources:
            self._loop_at = time.monotonic()
            self._send(messages.Ready(libraries))
            if claim := self._begin.claim:
                over = self._worker.execute_only(claim, self._begin.claimed_at)
                over.add_done_callback(lambda _: self._leave.put(math.inf))
            threading.Thread(target=self._report_forever, name="reports", daemon=True).start()
            self._begin_to_leave(self._leave.get())
        self._send(messages.Done())

    def _load(self) -> ExitStack:
        signals.worker_process_init.send(sender=None)
        graphs.load_only(self._begin.graphs)
        serving = process.serving("worker", supervised=True, checked=not self._begin.is_first)
        return process.hold(serving, self._worker.running(claims=not self._begin.claim))

    def _take_signals(self) -> None:
        """Use handlers, since the programs that a graph starts would inherit an ignored signal."""
        for number in SUPERVISORS_SIGNALS:
            signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, _: Any) -> None:
        if number == signal.SIGTERM:
            self._leave.put(settings.BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS)

    def _disown(self) -> None:
        """Make a process that a graph forks, as `multiprocessing` does, an ordinary one."""
        whereabouts.listeners.clear()
        self._channel.close()
        for number in SUPERVISORS_SIGNALS:
            if signal.getsignal(number) == self._on_signal:
                signal.signal(number, signal.SIG_DFL)

    def _obey(self) -> NoReturn:
        with suppress(EOFError):
            while True:
                match messages.receive(self._channel):
                    case Hint(passed_on):
                        self._worker.take_hint(passed_on)
                    case Grant(number, slots):
                        self._worker.grant(number, slots)
                    case Leave(grace):
                        self._begin_to_leave(grace)
                        self._leave.put(grace)
        os._exit(1)  # The supervisor has gone.

    def _begin_to_leave(self, grace: float) -> None:
        self._leaving = True
        self._worker.stop_claiming(grace)
        self._report_due.set()

    def _report_forever(self) -> None:
        interval = vouching.interval() / 2
        while True:
            self._report_due.wait(interval)
            self._report_due.clear()
            if time.monotonic() - self._loop_at > interval:
                eventloop.get().call_soon_threadsafe(self._note_the_loop)
            self._send(self._report())

    def _note_the_loop(self) -> None:
        self._loop_at = time.monotonic()

    def _report(self) -> Report:
        worker = self._worker
        return Report(
            grant=worker.grant_in_force,  # Read first: the runs of earlier grants are then counted.
            active=len(worker.under_way()),
            loop_at=self._loop_at,
            renewed_at=worker.leases.renewed_at,
            looked_at=worker.looked_at,
            left_work=worker.claimer.left_work,
            saw_suspects=worker.claimer.saw_suspects,
            may_be_waiting=calling_run.may_be_waiting(),
            leaving=self._leaving,
            defiant=worker.defiant_run(),
            lingering=worker.leftovers.overdue(),
        )

    def _send(self, message: Any) -> None:
        with self._sending, suppress(ConnectionError):
            self._channel.sendall(messages.packed(message))
