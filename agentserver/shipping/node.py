"""A project's JavaScript packages, and the commands that install them."""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agentserver.project import Project, javascript
from agentserver.project.env import ConfigError
from agentserver.shipping import paths

_BUNDLER = "@langchain/langgraph-ui"
_LOCKS = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "package-lock.json": "npm",
    "npm-shrinkwrap.json": "npm",
    "bun.lock": "bun",
    "bun.lockb": "bun",
}
_PNPM_FOR_LOCK_VERSION = {"5": "7", "6": "8"}


@dataclass
class Packages:
    """What Node needs for a project's scripts and UI components."""

    has_scripts: bool
    has_ui: bool
    commands: list[str] = field(default_factory=list)
    needed: list[Path] = field(default_factory=list)
    """The folders that the image must have."""
    npmrc: Path | None = None
    needs_git: bool = False


def find(project: Project) -> Packages:
    scripts = [each.file for each in javascript.references(project)]
    components = _components(project)
    packages = Packages(bool(scripts), bool(components))
    owners = {file: _package_of(file, project) for file in (*scripts, *components)}
    for file in scripts:
        if not owners[file]:
            raise ConfigError(f"{file} has no package.json, so its packages cannot be installed")
    folders = list(dict.fromkeys(filter(None, owners.values())))
    tops = list(dict.fromkeys(map(_workspace_of, folders)))
    packages.commands = [_within(top, project, _install(top)) for top in tops]
    packages.npmrc = next(filter(Path.is_file, (top / ".npmrc" for top in tops)), None)

    listed: dict[str, str] = {}
    for folder in dict.fromkeys([*folders, *tops]):
        packages.needed.append(folder)
        listed |= (dependencies := _dependencies(folder))
        for version in dependencies.values():
            kind, _, written = version.partition(":")
            if kind in ("file", "link", "portal"):
                packages.needed.append(paths.resolve(folder, written, folder / "package.json"))
            packages.needs_git |= kind.startswith("git")
    for folder in folders:
        if any(_is_built(file, folder) for file in scripts if owners[file] == folder):
            packages.commands.append(_within(folder, project, "npm run build --if-present"))
    if components and _BUNDLER not in listed:
        packages.commands.append(f"npm install --global {_BUNDLER}@1")
    return packages


def _components(project: Project) -> list[Path]:
    given = project.document.get("ui") or {}
    if not isinstance(given, dict):
        raise ConfigError(f"{project.path}: ui: must be an object of names and entry files")
    return [
        paths.resolve(project.root, str(written), f"{project.path}: ui.{key}")
        for key, written in given.items()
    ]


def _package_of(file: Path, project: Project) -> Path | None:
    """The nearest folder with a manifest, short of a stray one in the user's home."""
    folders = [each for each in file.parents if each == project.root or each != Path.home()]
    return next((each for each in folders if (each / "package.json").is_file()), None)


def _workspace_of(folder: Path) -> Path:
    """Where a package is installed from: its workspace's root, unless it has a lock of its own."""
    if not any((folder / name).is_file() for name in _LOCKS):
        for above in folder.parents:
            if (above / "pnpm-workspace.yaml").is_file() or "workspaces" in _manifest(above):
                return above
    return folder


def _install(folder: Path) -> str:
    """The command that installs exactly what a folder's lock file holds."""
    declared, _, version = str(_manifest(folder).get("packageManager", "")).partition("@")
    locks = [name for name in _LOCKS if (folder / name).is_file()]
    lock = min(locks, key=lambda name: _LOCKS[name] != declared, default="")
    manager = _LOCKS.get(lock, declared)
    exact = re.match(r"[\w.-]*", version if manager == declared else "")
    version, frozen = exact[0] if exact else "", " --frozen-lockfile" if lock else ""
    text = paths.read_text(folder / lock)
    if manager == "pnpm":
        written = re.search(r"lockfileVersion: '?(\d+)", text)
        version = version or _PNPM_FOR_LOCK_VERSION.get(written[1] if written else "", "10")
        return f"npx --yes pnpm@{version} install{frozen}"
    if manager == "bun":
        return f"npx --yes bun@{version or 1} install{frozen}"
    if manager != "yarn":
        return "npm ci" if lock else "npm install"
    version = version or ("4" if "__metadata:" in text else "1")
    if version.partition(".")[0] == "1":
        return f"npx --yes yarn@{version} install{frozen}"
    # The server starts Node itself, so it needs node_modules and not Plug'n'Play.
    yarn = f"YARN_NODE_LINKER=node-modules npx --yes --package @yarnpkg/cli-dist@{version} yarn"
    return f"{yarn} install{' --immutable' if lock else ''}"


def _is_built(script: Path, folder: Path) -> bool:
    return not script.exists() or script.relative_to(folder).parts[0] in ("dist", "build")


def _within(folder: Path, project: Project, command: str) -> str:
    if folder == project.root:
        return command
    return f"(cd {paths.quoted(folder, project.root)} && {command})"


def _dependencies(folder: Path) -> dict[str, str]:
    manifest = _manifest(folder)
    tables = (manifest.get(key) or {} for key in ("dependencies", "devDependencies"))
    return {name: str(version) for table in tables for name, version in table.items()}


def _manifest(folder: Path) -> dict[str, Any]:
    file = folder / "package.json"
    try:
        document = json.loads(paths.read_text(file) or "{}")
    except ValueError as error:
        raise ConfigError(f"{file} is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise ConfigError(f"{file} must hold an object")
    return document
