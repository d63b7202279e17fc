"""Running an embedded PostgreSQL."""

import os
import pwd
import shutil
import signal
import sys
from pathlib import Path
from typing import IO, Any

from agentserver.embedded.child import Child
from agentserver.embedded.errors import EmbeddedError
from agentserver.embedded.programs import POSTGRES_MAJOR, program
from agentserver.embedded.service import Service

SETTINGS = {
    "listen_addresses": "",
    "port": "5432",
    "unix_socket_directories": ".",
    "unix_socket_permissions": "0700",
    "max_connections": "500",
    "timezone": "UTC",
    "default_toast_compression": "lz4",  # The default takes seconds over a large input.
    # Each of these costs idle memory or start-up time and gains nothing on small queries.
    "io_method": "sync",
    "io_max_concurrency": "1",
    "jit": "off",
    "max_locks_per_transaction": "16",
    "max_logical_replication_workers": "0",
    "max_pred_locks_per_transaction": "10",
    "wal_buffers": "1MB",
}
NOT_DURABLE = {"fsync": "off", "synchronous_commit": "off", "full_page_writes": "off"}
INITDB_OPTIONS = [
    "--username=postgres",
    "--auth-local=trust",  # The directory's permissions decide who reaches the socket.
    "--auth-host=reject",
    "--encoding=UTF8",
    "--locale=C",
    "--locale-provider=builtin",
    "--builtin-locale=C.UTF-8",
]


class Postgres(Service):
    name = "postgres"

    @property
    def uri(self) -> str:
        return self.uri_of("postgres")

    def uri_of(self, database: str) -> str:
        # Spelt out, since an app's PGPORT or PGCHANNELBINDING would apply here too.
        options = f"host={self.socket_dir}&port=5432&channel_binding=disable"
        return f"postgresql://postgres@/{database}?{options}"

    def _spawn(self, log: IO[bytes]) -> Child:
        if not (self.directory / "PG_VERSION").exists():
            self._initialize(log)
        self._check_version()
        settings = SETTINGS if self.durable else SETTINGS | NOT_DURABLE
        options = [f"--{name}={value}" for name, value in settings.items()]
        return self._run("postgres", options, self.directory, log)

    def _is_ready(self) -> bool:
        # The lock file's first line is the server's pid and its eighth is its status.
        try:
            lines = (self.directory / "postmaster.pid").read_text().splitlines()
        except FileNotFoundError:
            return False
        ours = self.child is not None and lines[:1] == [str(self.child.pid)]
        return ours and len(lines) >= 8 and lines[7].strip() == "ready"

    def _initialize(self, log: IO[bytes]) -> None:
        # Made aside and then renamed, so that an interruption leaves no half-made database.
        shutil.rmtree(self.data_dir.path / "postgres.new", ignore_errors=True)
        draft = self.data_dir.private("postgres.new")
        options = INITDB_OPTIONS if self.durable else [*INITDB_OPTIONS, "--no-sync"]
        self.child = self._run("initdb", options, draft, log)
        if self.child.wait():
            raise self._failure()
        draft.rename(self.directory)

    def _check_version(self) -> None:
        found = (self.directory / "PG_VERSION").read_text().strip()
        if found != str(POSTGRES_MAJOR):
            raise EmbeddedError(
                f"{self.directory} was made by PostgreSQL {found}, and the embedded server is "
                f"version {POSTGRES_MAJOR}. Choose another data directory."
            )

    def _run(self, name: str, options: list[str], directory: Path, log: IO[bytes]) -> Child:
        identity = _hand_to_unprivileged_user(directory) if os.geteuid() == 0 else {}
        # That user may be unable to walk down to the directory (under /root, say), but can use
        # it as the working directory that it was started in.
        path = "/proc/self/cwd" if identity and sys.platform == "linux" else directory
        return Child(
            [program(name), "-D", path, *options],
            stop_signal=signal.SIGINT,  # "Fast" shutdown: does not wait for clients to leave.
            hold=self.data_dir.held_by_children,
            cwd=directory,
            env={"PATH": os.defpath, "LC_ALL": "C"},
            stdout=log,
            stderr=log,
            **identity,
        )


def _hand_to_unprivileged_user(directory: Path) -> dict[str, Any]:
    """Give the directory to `nobody`, and return the options to run as that user.

    PostgreSQL refuses to run as root.
    """
    user = pwd.getpwnam("nobody")
    if directory.stat().st_uid != user.pw_uid:
        for path in [*directory.rglob("*"), directory]:
            os.chown(path, user.pw_uid, user.pw_gid, follow_symlinks=False)
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
