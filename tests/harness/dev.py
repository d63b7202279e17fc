"""`agentserver dev` as a user starts it."""

import psutil
from langgraph_sdk import get_sync_client

from tests.harness.deployment import AGENTSERVER
from tests.harness.process import Process, free_port
from tests.harness.session import clean_environ

READY = "Agent Server is ready"


class Dev(Process):
    """Runs in the directory `project`. Leaving its `with` block stops it with SIGTERM."""

    def __init__(self, project, *flags, port=None, env=None, program=AGENTSERVER, **options):
        self.port = port or free_port()
        super().__init__(
            "dev",
            [*program, "dev", "--port", str(self.port), *flags],
            url=f"http://127.0.0.1:{self.port}",
            cwd=project,
            env=clean_environ() | (env or {}),
            **options,
        )

    def wait_until_ready(self, count=1):
        self.wait_for_log(READY, count=count)
        return self

    def client(self):
        return get_sync_client(url=self.url, api_key=None, timeout=60)

    def child(self, name):
        """The living descendant that is the command or the program `name`, or None."""
        for child in filter(is_alive, psutil.Process(self.pid).children(recursive=True)):
            try:
                if child.name() == name or name in child.cmdline():
                    return child
            except psutil.NoSuchProcess:
                continue
        return None


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
