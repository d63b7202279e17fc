"""The directory that holds the services' data and sockets, used by one process at a time."""

import fcntl
import hashlib
import os
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from agentserver.embedded.errors import EmbeddedError

# A socket's address holds about 100 bytes, and clients read some characters as separators.
USABLE_IN_AN_ADDRESS = re.compile(r"[A-Za-z0-9_./-]{1,75}")


class DataDir:
    """A context manager that creates the data directory and locks it."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).resolve()
        self.held_by_children: list[int] = []
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._create()
            self._lock(stack)
            if self.short_path != self.path:
                self._link(stack)
            self._exits = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    @property
    def short_path(self) -> Path:
        """A path to the directory that fits in a socket's address."""
        if USABLE_IN_AN_ADDRESS.fullmatch(str(self.path)):
            return self.path
        digest = hashlib.sha256(bytes(self.path)).hexdigest()[:16]
        return Path(f"/tmp/agentserver-{os.geteuid()}-{digest}")

    def private(self, name: str) -> Path:
        """A subdirectory that only its owner can enter."""
        directory = self.path / name
        directory.mkdir(mode=0o700, exist_ok=True)
        directory.chmod(0o700)
        return directory

    def _create(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not any(self.path.iterdir()):
            self.path.chmod(0o700)
            (self.path / ".gitignore").write_text("*\n")

    def _lock(self, stack: ExitStack) -> None:
        owner = stack.enter_context((self.path / "owner.lock").open("a+"))
        try:
            fcntl.flock(owner, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            owner.seek(0)
            raise EmbeddedError(
                f"The data directory {self.path} is in use by process {owner.read().strip()}. "
                "Stop that server, or choose another data directory."
            ) from None
        owner.truncate(0)
        print(os.getpid(), file=owner, flush=True)
        # Waits for the children of an owner that was killed: they are stopping.
        children = stack.enter_context((self.path / "children.lock").open("w"))
        fcntl.flock(children, fcntl.LOCK_EX)
        self.held_by_children = [children.fileno()]

    def _link(self, stack: ExitStack) -> None:
        self.short_path.unlink(missing_ok=True)
        self.short_path.symlink_to(self.path)
        stack.callback(self.short_path.unlink, missing_ok=True)
