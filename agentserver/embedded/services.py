"""Starting and stopping PostgreSQL and Valkey together."""

from contextlib import ExitStack
from pathlib import Path
from typing import Self

from agentserver.embedded.datadir import DataDir
from agentserver.embedded.errors import EmbeddedError
from agentserver.embedded.postgres import Postgres
from agentserver.embedded.service import Service
from agentserver.embedded.valkey import Valkey


class EmbeddedServices:
    """Runs PostgreSQL and Valkey for as long as the `with` block lasts.

        with EmbeddedServices(".agentserver") as services:
            os.environ.update(services.environ)

    `durable=False` gives up crash safety for speed, which suits tests.
    """

    def __init__(
        self,
        data_dir: str | Path,
        *,
        postgres: bool = True,
        valkey: bool = True,
        durable: bool = True,
    ) -> None:
        self.data_dir = DataDir(data_dir)
        self.postgres = Postgres(self.data_dir, durable=durable)
        self.valkey = Valkey(self.data_dir, durable=durable)
        self.by_variable: dict[str, Service] = {}
        if postgres:
            self.by_variable["DATABASE_URI"] = self.postgres
        if valkey:
            self.by_variable["REDIS_URI"] = self.valkey
        self._exits = ExitStack()

    @property
    def environ(self) -> dict[str, str]:
        """The variables that point a server at these services."""
        return {variable: service.uri for variable, service in self.by_variable.items()}

    def __enter__(self) -> Self:
        try:
            self._start()
        except OSError as error:
            raise EmbeddedError(
                f"Cannot start services in {self.data_dir.path}: {error}"
            ) from error
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def _start(self) -> None:
        with ExitStack() as stack:
            stack.enter_context(self.data_dir)
            for service in self.by_variable.values():
                stack.callback(service.stop)
                service.start()
            self._exits = stack.pop_all()
