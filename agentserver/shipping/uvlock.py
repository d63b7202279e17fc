"""Finding a project's `uv.lock`, and the local packages that it installs."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentserver.project import Project, local_path
from agentserver.project.env import ConfigError
from agentserver.shipping import paths
from agentserver.shipping.config import Source

SERVER = "agentserver"


@dataclass(frozen=True)
class Lock:
    """A `uv.lock`, and the package in it that is to be installed."""

    root: Path
    package: str
    entries: list[dict[str, Any]]

    @property
    def files(self) -> list[Path]:
        return [self.root / "uv.lock", self.root / "pyproject.toml"]

    def local_packages(self) -> list[Path]:
        """The package's own folder, and the folders and archives that it depends on."""
        return [
            paths.resolve(self.root, written, self.root / "uv.lock")
            for entry in self._needed()
            if (written := _location(entry))
        ]

    def needs_git(self) -> bool:
        return any("git" in entry.get("source", {}) for entry in self._needed())

    def _needed(self) -> list[dict[str, Any]]:
        """The entries that the package leads to, without development groups and the server."""
        wanted, found = [(self.package, "")], {}
        for name, extra in wanted:  # It grows as it is read.
            for number, entry in enumerate(self.entries):
                if entry["name"] != name or name == SERVER:
                    continue
                found[number] = entry
                groups = {"": entry.get("dependencies"), **entry.get("optional-dependencies", {})}
                for needed in groups.get(extra) or []:
                    pairs = [(needed["name"], each) for each in ("", *needed.get("extra", []))]
                    wanted += [pair for pair in pairs if pair not in wanted]
        return list(found.values())


def named_by(project: Project, source: Source) -> Lock:
    """The lock that the config's `source` asks for."""
    root = paths.resolve(project.root, source.root, f"{project.path}: source.root")
    if not (root / "uv.lock").is_file():
        raise ConfigError(f"{project.path}: source: there is no uv.lock in {root}. Run `uv lock`.")
    entries, members = _read(root)
    if source.package:
        package = re.sub(r"[-_.]+", "-", source.package).lower()
    else:
        around = [
            members[each] for each in (project.root, *project.root.parents) if each in members
        ]
        package = next(iter(around or (members.values() if len(members) == 1 else ())), "")
    if package not in members.values():
        choices = ", ".join(sorted(members.values()))
        raise ConfigError(f"{project.path}: source.package must be one of: {choices}")
    return Lock(root, package, entries)


def of_folder(folder: Path) -> Lock | None:
    """The lock in a package's folder, or that of the workspace which it is a member of."""
    for root in (folder, *folder.parents):
        workspace = paths.lookup(paths.read_toml(root / "pyproject.toml"), "tool.uv.workspace")
        if root == folder or workspace is not None:
            entries, members = _read(root)
            if folder in members:
                return Lock(root, members[folder], entries)
    return None


def _read(root: Path) -> tuple[list[dict[str, Any]], dict[Path, str]]:
    """A lock's entries, and the name of each local one by its path."""
    entries = paths.read_toml(root / "uv.lock").get("package", [])
    local = [entry for entry in entries if _location(entry) and entry["name"] != SERVER]
    return entries, {local_path(root, _location(entry)): entry["name"] for entry in local}


def _location(entry: dict[str, Any]) -> str:
    source = entry.get("source", {})
    kinds = ("editable", "virtual", "directory", "path")
    return next((source[kind] for kind in kinds if kind in source), "")
