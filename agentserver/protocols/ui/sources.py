"""What a project's bundles are made from."""

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from agentserver.project.config import Project, Section, local_path
from agentserver.project.env import ConfigError

_CODE = {".js", ".jsx", ".mjs", ".cjs", ".ts", ".tsx", ".mts", ".cts", ".css"}
_LOCK_FILES = {"yarn.lock", "pnpm-lock.yaml", "bun.lock"}
_NOT_SOURCES = {"node_modules", "site-packages", "dist", "build"}
_LARGEST_READ = 2**21


class UiConfig(Section):
    shared: list[Annotated[str, Field(min_length=1)]] = []


@dataclass(frozen=True)
class Sources:
    """The `ui` and `ui_config` sections of the project file."""

    root: Path
    entries: dict[str, str]
    """Each key's entry file, from the root."""
    shared: list[str]

    @classmethod
    def of(cls, project: Project) -> "Sources":
        given = project.document.get("ui") or {}
        if not isinstance(given, dict):
            raise ConfigError(f"{project.path}: ui: must be an object of names and entry files")
        entries = {key: _entry(project, key, written) for key, written in given.items()}
        return cls(project.root, entries, project.section("ui_config", UiConfig).shared)

    def fingerprint(self) -> str:
        """Hash every script and style of the project: the bundler does not say what it read."""
        digest = hashlib.sha256(json.dumps([self.entries, self.shared]).encode())
        for path in sorted(_files(self.root)):
            size = path.stat().st_size
            digest.update(b"%s\0%d\0" % (bytes(path.relative_to(self.root)), size))
            if size <= _LARGEST_READ and os.access(path, os.R_OK):
                digest.update(path.read_bytes())
        return digest.hexdigest()


def affects_bundle(project: Project, path: Path) -> bool:
    """Whether an edit to this file is likely to change a component."""
    given = project.document.get("ui")
    entries = [str(each) for each in given.values()] if isinstance(given, dict) else []
    folders = [local_path(project.root, entry).parent for entry in entries]
    # JSON is left out: a graph that writes some would restart its own server.
    return path.suffix in _CODE and any(map(path.is_relative_to, folders))


def _entry(project: Project, key: str, written: object) -> str:
    where = f"{project.path}: ui.{key}"
    if key in ("", ".", "..") or not key.isprintable() or {"/", "\\"} & set(key):
        raise ConfigError(f"{where}: the name must be usable as one segment of a URL")
    if not isinstance(written, str) or not written.isprintable():
        raise ConfigError(f"{where}: must be the path of an entry file")
    path = local_path(project.root, written)
    if not path.is_relative_to(project.root):
        raise ConfigError(f"{where}: {written} must be inside {project.root}")
    return f"./{path.relative_to(project.root).as_posix()}"


def _files(root: Path) -> Iterator[Path]:
    for directory, subdirectories, names in os.walk(root):
        subdirectories[:] = [name for name in subdirectories if _is_own(Path(directory, name))]
        for path in (Path(directory, name) for name in names):
            is_source = path.suffix in {*_CODE, ".json"} or path.name in _LOCK_FILES
            if is_source and os.path.isfile(path):
                yield path


def _is_own(directory: Path) -> bool:
    if directory.name.startswith(".") or directory.name in _NOT_SOURCES:
        return False
    return not os.path.exists(directory / "pyvenv.cfg")
