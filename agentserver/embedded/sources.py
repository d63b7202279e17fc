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


def linked_packages(files: list[Path]) -> set[Path]:
    """The packages of a JavaScript workspace that these files could import."""
    folders = {place / "node_modules" for file in files for place in file.parents}
    entries = (each for one in folders for name in ("*", "@*/*") for each in one.glob(name))
    linked = (each.resolve() for each in entries if each.is_symlink())
    return {each for each in linked if each.is_dir() and "node_modules" not in each.parts}
