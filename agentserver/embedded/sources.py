"""Which of a project's directories hold its own code."""

import os
from collections.abc import Iterator
from pathlib import Path

SKIPPED_NAMES = {"__pycache__", "node_modules", "site-packages"}
# Files that mark a Python environment, or a data directory in which a database writes all the time.
SKIPPED_IF_HOLDING = ["pyvenv.cfg", "conda-meta", "owner.lock"]


def source_directories(root: Path) -> Iterator[Path]:
    for directory, names, _ in os.walk(root):
        names[:] = [name for name in names if is_source(Path(directory, name))]
        yield Path(directory)


def is_source(directory: Path) -> bool:
    if directory.name.startswith(".") or directory.name in SKIPPED_NAMES:
        return False
    return not any(os.path.exists(directory / marker) for marker in SKIPPED_IF_HOLDING)
