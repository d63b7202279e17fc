"""Running an embedded Valkey."""

import socket
from pathlib import Path
from typing import IO

from agentserver.embedded.child import Child
from agentserver.embedded.programs import program
from agentserver.embedded.service import Service


class Valkey(Service):
    name = "valkey"

    @property
    def socket_path(self) -> Path:
        return self.socket_dir / "valkey.sock"

    @property
    def uri(self) -> str:
        return f"unix://{self.socket_path}?db=0"

    def start(self) -> None:
        super().start()
        # The snapshot is of the last clean stop. After a crash, empty is safe and stale is not.
        (self.directory / "dump.rdb").unlink(missing_ok=True)

    def _spawn(self, log: IO[bytes]) -> Child:
        settings = {
            "port": "0",
            "unixsocket": self.socket_path.name,
            "unixsocketperm": "700",
            "save": "",
            "shutdown-on-sigterm": "save force" if self.durable else "nosave",
        }
        options = [part for name, value in settings.items() for part in (f"--{name}", value)]
        return Child(
            [program("valkey-server"), *options],
            hold=self.data_dir.held_by_children,
            cwd=self.directory,
            env={"LC_ALL": "C"},
            stdout=log,
            stderr=log,
        )

    def _is_ready(self) -> bool:
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(5)
                connection.connect(str(self.socket_path))
                connection.sendall(b"PING\r\n")
                return connection.recv(64) == b"+PONG\r\n"
        except OSError:
            return False
