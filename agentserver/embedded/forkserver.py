"""The process that imports the server once, and forks a copy of itself for each command.

It runs none of the project's code, starts no thread and opens no connection, so it is safe to copy.
`agentserver.embedded.launching` starts it and sends it requests.
"""

import gc
import importlib
import json
import os
import signal
import socket
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from agentserver import cli, project, startup
from agentserver.background import lifespan
from agentserver.embedded import variables
from agentserver.embedded.preloading import Preloaded
from agentserver.project.env import ConfigError

_LONGEST_REQUEST = 2**16


class _Server:
    """Answers requests, each of which is a command's arguments or else an empty list.

    A command comes with a pipe for its output, and a socket. The socket is told its pid, and later
    its exit status. The command begins when a byte comes back. The empty list asks whether what is
    loaded is still current.
    """

    def __init__(self, requests: socket.socket, preloaded: Preloaded) -> None:
        self._requests = requests
        self._preloaded = preloaded
        self._reports: dict[int, int] = {}

    def serve(self) -> list[str]:
        """Return only in a copy, with the arguments of the command that it is to run."""
        signal.signal(signal.SIGCHLD, self._report_exits)
        while True:
            message, pipes, _, _ = socket.recv_fds(self._requests, _LONGEST_REQUEST, 2)
            if not message:
                os._exit(0)
            if not (arguments := json.loads(message)):
                self._requests.send(json.dumps(self._preloaded.is_current()).encode())
                continue
            self._preloaded.load_server()
            if self._fork(*pipes):
                return arguments

    def _fork(self, output: int, report: int) -> bool:
        # A collection in the copy would write to every object, and so unshare its memory.
        gc.freeze()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])  # Until its pipe is noted.
        if pid := os.fork():
            self._reports[pid] = report
            _tell(report, pid)
        else:
            self._detach(output, report)
        os.close(output)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        return not pid

    def _detach(self, output: int, report: int) -> None:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.setsid()
        os.dup2(output, 1)
        os.dup2(output, 2)
        if os.read(report, 1) != b"\n":  # `dev` went before it could put a guard on this process.
            os._exit(1)
        self._requests.close()
        for pipe in (report, *self._reports.values()):
            os.close(pipe)

    def _report_exits(self, *_: object) -> None:
        for pid in list(self._reports):
            # Another signal may have come meanwhile, and dealt with the same copy.
            with suppress(ChildProcessError):
                ended, status = os.waitpid(pid, os.WNOHANG)
                if ended:
                    _tell(report := self._reports.pop(pid), os.waitstatus_to_exitcode(status))
                    os.close(report)


def _tell(report: int, number: int) -> None:
    with suppress(ConnectionError):
        os.write(report, b"%d" % number)


def main() -> None:
    """Take the requests' socket, and then the settings module if --settings names one."""
    startup.collect_garbage_less_often()
    _name_this_process("forkserver")
    requests = socket.socket(fileno=int(sys.argv[1]))
    requests.set_inheritable(False)
    try:
        preloaded = Preloaded(has_own_settings=bool(sys.argv[2:]))
        preloaded.load_libraries()
        arguments = _Server(requests, preloaded).serve()
    except ConfigError as error:
        sys.exit(f"agentserver: {error}")
    _run(arguments, preloaded)


def _run(arguments: list[str], preloaded: Preloaded) -> None:
    """Make this copy like a process that was started for the command, and run it."""
    _name_this_process(arguments[0])
    sys.argv[1:] = arguments
    importlib.invalidate_caches()
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()  # Python does this for its own generator.

    command = os.getpid()

    def start_afresh(*_: object) -> None:
        os.execve(sys.executable, [*cli.PROGRAM, *arguments], project.ORIGINAL_ENVIRON)

    def on_change(variable: str) -> None:
        print(
            f"The project's code sets {variable}, which a library reads as it is imported, so "
            f"{arguments[0]} starts again. To start sooner, set it in the config's `env`."
        )
        if os.getpid() == command:
            start_afresh()
        # A worker loads the project in a process of its own, which ends with its supervisor.
        os.kill(command, signal.SIGUSR2)
        threading.Event().wait()

    @asynccontextmanager
    async def once_loaded(role: lifespan.Role) -> AsyncIterator[None]:
        while_loading.close()
        yield

    lifespan.register(once_loaded)
    signal.signal(signal.SIGUSR2, start_afresh)
    with ExitStack() as while_loading:
        while_loading.enter_context(
            variables.reporting_changes(preloaded.variables_read, on_change)
        )
        cli.main()


def _name_this_process(name: str) -> None:
    """Every copy has the same command line, so `top` and `ps -e` need a name to tell them by."""
    with suppress(OSError):
        Path("/proc/self/comm").write_text(name)


if __name__ == "__main__":
    main()
