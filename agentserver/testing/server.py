"""A project's server as a test sees it. Every pytest run imports this, so its imports are few."""

import json
import os
import re
import secrets
import socket
import subprocess
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    import httpx
    from langgraph_sdk.client import LangGraphClient, SyncLangGraphClient

TOKEN_VARIABLE = "AGENTSERVER_TEST_TOKEN"
TOKEN_HEADER = "agentserver-test-token"
USER_HEADER = "agentserver-test-user"
RESET_PATH = "/agentserver-test/reset"

_START_SECONDS = 600  # The first start downloads PostgreSQL.
_RESET_SECONDS = 60
# With the key from a project's `.env`, its tests would be counted among its deployment's metrics.
_NO_PUSHES = {"AGENTSERVER_DATADOG_SECONDS": "0"}

User = str | Mapping[str, Any]


class ServerFailed(Exception):
    """The project did not start, or its data could not be reset."""


class ProjectServer:
    """Serves a project on a temporary PostgreSQL and Valkey, for as long as the block lasts."""

    url: str

    def __init__(self, config: str | Path, env: Mapping[str, str] | None = None) -> None:
        self._config = Path(config).resolve()
        self._env = env or {}
        self._token = secrets.token_urlsafe()
        self._lines: list[str] = []
        self._settled = threading.Event()
        self._clients = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._start(stack)
            self._has_users = self._ask_for_reset()["has_users"]
            self._exits = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._exits:
            self._clients.close()

    def client(
        self, user: User | None = None, headers: Mapping[str, str] | None = None
    ) -> "SyncLangGraphClient":
        """A client of the SDK. A `user` takes the place of what `@auth.authenticate` returns."""
        from langgraph_sdk import get_sync_client

        client = get_sync_client(url=self.url, api_key=None, headers=self._headers(user, headers))
        self._clients.callback(client.http.client.close)
        return client

    def async_client(
        self, user: User | None = None, headers: Mapping[str, str] | None = None
    ) -> "LangGraphClient":
        """Like `client`, for an async test."""
        from langgraph_sdk import get_client

        # With no connection kept, there is nothing to close on the test's own event loop.
        headers = {**self._headers(user, headers), "connection": "close"}
        return get_client(url=self.url, api_key=None, headers=headers)

    def http(
        self, user: User | None = None, headers: Mapping[str, str] | None = None
    ) -> "httpx.Client":
        """Like `client`, for the project's own routes."""
        import httpx

        client = httpx.Client(
            base_url=self.url,
            headers=self._headers(user, headers),
            timeout=300,
            trust_env=False,  # HTTP_PROXY would otherwise apply to loopback too.
        )
        return self._clients.enter_context(client)

    def reset(self) -> None:
        """Close the clients, stop all runs, and put the data back as it was after start-up."""
        self._clients.close()
        self._ask_for_reset()

    def take_log(self) -> str:
        """What the server has printed since this was last called."""
        count = len(self._lines)
        taken, self._lines[:count] = self._lines[:count], []
        return "".join(taken)

    def _headers(self, user: User | None, given: Mapping[str, str] | None) -> dict[str, str]:
        if user is None:
            return dict(given or {})
        if not self._has_users:
            raise ValueError(f"{self._config} has no auth.path, so its callers are not users.")
        fields = {"identity": user} if isinstance(user, str) else dict(user)
        if not (isinstance(fields.get("identity"), str) and fields["identity"]):
            raise ValueError(f"A user is an identity, or a dict that has one, not {user!r}.")
        return {**(given or {}), TOKEN_HEADER: self._token, USER_HEADER: json.dumps(fields)}

    def _start(self, stack: ExitStack) -> None:
        from agentserver.cli import PROGRAM
        from agentserver.embedded.child import Child

        directory = stack.enter_context(TemporaryDirectory(prefix="agentserver-"))
        os.chmod(directory, 0o711)  # Under root, PostgreSQL runs as another user.
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        flags = [f"--config={self._config}", f"--data-dir={directory}/data", f"--port={port}"]
        self._process = Child(
            [*PROGRAM, "dev", "--for-tests", "--no-reload", *flags],
            cwd=self._config.parent if self._config.parent.is_dir() else None,
            env={**os.environ, **_NO_PUSHES, **self._env, TOKEN_VARIABLE: self._token},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        stack.callback(self._process.stop)
        threading.Thread(target=self._read, args=[self._process.output], daemon=True).start()
        self._settled.wait(_START_SECONDS)
        if not hasattr(self, "url"):
            raise ServerFailed(f"Agent Server did not start:\n{self.take_log()}")

    def _read(self, output: IO[bytes]) -> None:
        with output:
            for line in output:
                self._lines.append(text := line.decode(errors="replace"))
                if not self._settled.is_set() and (found := re.match(r"  API    (http\S+)", text)):
                    self.url = found[1]
                    self._settled.set()
        self._settled.set()

    def _ask_for_reset(self) -> dict[str, Any]:
        import httpx

        try:
            reply = httpx.post(
                httpx.URL(self.url).join(RESET_PATH),
                headers={TOKEN_HEADER: self._token},
                timeout=_RESET_SECONDS,
                trust_env=False,
                verify=False,  # It is plain HTTP, and loading certificates would slow each test.
            )
            return reply.raise_for_status().json()
        except httpx.HTTPError as error:
            raise ServerFailed(f"The data was not reset: {error}\n{self.take_log()}") from None
