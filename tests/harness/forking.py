"""Starts the server's commands as copies of a process that has already imported the libraries.

Importing takes most of a command's start, and a whole test run starts hundreds. This builds on the
fork server of `dev`. A copy loads the settings, the apps and the project for itself.
"""

import atexit
import gc
import json
import os
import socket
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from subprocess import PIPE, STDOUT, CompletedProcess
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from agentserver.embedded import libraries, variables
from agentserver.embedded.child import Child
from agentserver.embedded.launching import CAN_FORK, ForkingLauncher

IS_ON = CAN_FORK and bool(os.environ.get("AGENTSERVER_TEST_FORK"))
_ALSO = (
    "django.contrib.postgres.search",
    "genai_prices",
    "langchain_core.language_models.fake_chat_models",
    "langchain_core.tools",
    "langchain_core.tracers.langchain",
    "langgraph.graph",
    "prometheus_client",
    "starlette.applications",
)


class _Launcher(ForkingLauncher):
    def _start_server(self):
        from tests.harness.session import clean_environ  # Not in the copies.

        self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            command = [sys.executable, "-P", __file__, str(theirs.fileno())]
            output = {"stdout": PIPE, "stderr": STDOUT}
            return Child(command, env=clean_environ(), pass_fds=[theirs.fileno()], **output)


@cache
def _launcher():
    launcher = _Launcher({}, None)
    atexit.register(launcher.close)
    return launcher


def start(arguments, env, cwd, stdout, stderr, stdin=os.devnull):
    """Like `python -m agentserver`, as a `Guarded` process. The three streams are paths."""
    request = {"arguments": arguments, "env": env, "cwd": cwd, "streams": [stdin, stdout, stderr]}
    copy = _launcher().launch([json.dumps(request, default=str)], hold=())
    copy.output.close()
    return copy


def run(arguments, input, timeout, **options):
    """Like `subprocess.run`, with the output captured as text."""
    with TemporaryDirectory() as directory:
        stdin, stdout, stderr = (Path(directory, name) for name in ("in", "out", "err"))
        stdin.write_text(input)
        copy = start(arguments, stdin=stdin, stdout=stdout, stderr=stderr, **options)
        try:
            status = copy.wait(timeout)
        finally:
            copy.kill()
        return CompletedProcess(arguments, status, stdout.read_text(), stderr.read_text())


def _serve():
    read = {name for name in os.environ if name.startswith("PYTHON")}
    gc.disable()
    with variables.noting_reads(read):
        for name in (*libraries.OF_THE_SERVER, *_ALSO, "agentserver.embedded.forkserver"):
            import_module(name)
    from agentserver.embedded.forkserver import _Server

    requests = socket.socket(fileno=int(sys.argv[1]))
    (request,) = _Server(requests, SimpleNamespace(load_server=lambda: None)).serve()
    gc.enable()
    _become(read, **json.loads(request))


def _become(read, arguments, env, cwd, streams):
    from agentserver import cli, project

    def start_afresh(*_):
        os.execve(sys.executable, [sys.executable, "-m", "agentserver", *arguments], env)

    for number, path in enumerate(streams):
        with open(path, "ab" if number else "rb") as file:
            os.dup2(file.fileno(), number)
    os.chdir(cwd)
    read |= {name for name in env if name.startswith("PYTHON")}
    if any(env.get(name) != os.environ.get(name) for name in read):
        start_afresh()  # A library would not see its variable.
    for environ in (os.environ, project.ORIGINAL_ENVIRON):
        environ.clear()
        environ.update(env)
    sys.path.insert(0, cwd)
    sys.argv[1:] = arguments
    with variables.reporting_changes(read, start_afresh):
        cli.main()


if __name__ == "__main__":
    _serve()
