"""What running PostgreSQL and running Valkey have in common."""

import time
from abc import ABC, abstractmethod
from pathlib import Path
from typing import IO

from agentserver.embedded.child import Child
from agentserver.embedded.datadir import DataDir
from agentserver.embedded.errors import EmbeddedError

START_TIMEOUT_SECONDS = 120
MAX_LOG_BYTES = 10_000_000


class Service(ABC):
    """A server with its data and its socket in a private directory. It opens no TCP port."""

    name: str

    def __init__(self, data_dir: DataDir, *, durable: bool = True) -> None:
        self.data_dir = data_dir
        self.durable = durable
        self.directory = data_dir.path / self.name
        self.socket_dir = data_dir.short_path / self.name
        self.log_path: Path = data_dir.path / f"{self.name}.log"
        self.child: Child | None = None

    @property
    @abstractmethod
    def uri(self) -> str: ...

    @abstractmethod
    def _spawn(self, log: IO[bytes]) -> Child: ...

    @abstractmethod
    def _is_ready(self) -> bool: ...

    @property
    def running(self) -> bool:
        return self.child is not None and self.child.poll() is None

    def start(self) -> None:
        """Start the server, and return once it answers."""
        if self.running:
            return
        self.data_dir.private(self.name)
        with self.log_path.open("ab") as log:
            self.log_path.chmod(0o600)
            if log.tell() > MAX_LOG_BYTES:
                log.truncate(0)
            self.child = self._spawn(log)
        self._wait_until_ready()

    def stop(self) -> None:
        if self.child:
            self.child.stop()

    def restart(self) -> None:
        self.stop()
        self.start()

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while not self._is_ready():
            if not self.running or time.monotonic() > deadline:
                self.stop()
                raise self._failure()
            time.sleep(0.02)

    def _failure(self) -> EmbeddedError:
        tail = "\n".join(self.log_path.read_text(errors="replace").splitlines()[-10:])
        return EmbeddedError(f"{self.name} did not start. The end of {self.log_path}:\n{tail}")
