"""The JavaScript and TypeScript that a config names, and the programs that run it."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from agentserver.project.config import Project, local_path
from agentserver.project.env import ConfigError

SUFFIXES = (".ts", ".mts", ".cts", ".tsx", ".js", ".mjs", ".cjs", ".jsx")
OLDEST_NODE = 20, 6
LOADER_VARIABLE = "AGENTSERVER_TSX_DIR"

_MANAGERS = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "bun.lockb": "bun",
    "package-lock.json": "npm",
}


class Reference(NamedTuple):
    file: Path
    name: str
    """Empty for the default export."""


def parse(project: Project, written: Any) -> Reference | None:
    """What `./file.ts:name` or `./file.ts` names, or None if it is not JavaScript."""
    if not isinstance(written, str):
        return None
    written = written.strip()
    location, _, name = (written, "", "") if written.endswith(SUFFIXES) else written.rpartition(":")
    if not location.endswith(SUFFIXES):
        return None
    return Reference(local_path(project.root, location), "" if name == "default" else name)


def references(project: Project) -> Iterator[Reference]:
    """All of a project's entry points that Node runs."""
    written: list[Any] = [entry.path for entry in project.graphs.values()]
    for keys in ("auth.path", "http.app", "store.index.embed"):
        found: Any = project.document
        for key in keys.split("."):
            found = found.get(key) if isinstance(found, dict) else None
        written.append(found)
    return filter(None, (parse(project, each) for each in written))


def node(project: Project) -> tuple[str, tuple[int, ...]]:
    """The path of Node.js, and its version."""
    wanted = wanted_node(project) or 22
    how = f"Install it from https://nodejs.org, or run `nvm install {max(wanted, OLDEST_NODE[0])}`."
    if not (program := shutil.which("node")):
        raise ConfigError(f"{project.path} names JavaScript, and `node` is not on PATH. {how}")
    # The real program, since a version manager's shim would stand between it and the server.
    asking = [program, "--print", "`${process.version} ${process.execPath}`"]
    answer = subprocess.run(asking, capture_output=True, text=True).stdout
    said, _, real = answer.strip().partition(" ")
    if (version := tuple(map(int, re.findall(r"\d+", said)[:2]))) < OLDEST_NODE:
        oldest = ".".join(map(str, OLDEST_NODE))
        raise ConfigError(f"{program} is Node.js {said}, and {oldest} or newer is needed. {how}")
    return real, version


def wanted_node(project: Project) -> int | None:
    """The major version that `node_version` asks for."""
    found = re.match(r"v?(\d+)", str(project.document.get("node_version")))
    return int(found[1]) if found else None


def find_loader(project: Project) -> Path | None:
    """The file of `tsx` that teaches Node TypeScript: the project's own, or one set aside."""
    places = [place for each in references(project) for place in each.file.parents]
    places += [project.root, *project.root.parents]
    places += map(Path, filter(None, [os.environ.get(LOADER_VARIABLE)]))
    for package in (place / "node_modules/tsx" for place in dict.fromkeys(places)):
        with suppress(OSError, ValueError, KeyError, TypeError):
            manifest = json.loads((package / "package.json").read_bytes())
            if int(manifest["version"].partition(".")[0]) >= 4:
                return (package / manifest["exports"]["."]).resolve()
    return None


def tsconfig(project: Project) -> Path | None:
    """The `tsconfig.json` nearest to the project's first entry point that has one."""
    places = (place for each in references(project) for place in each.file.parents)
    return next(filter(Path.is_file, (place / "tsconfig.json" for place in places)), None)


def missing_base(config: Path) -> str | None:
    """A package that a `tsconfig.json` extends and that is not installed, as in production."""
    extends = re.search(r'"extends"\s*:\s*(\[[^]]*|"[^"]*")', config.read_text(errors="replace"))
    for package in re.findall(r'"((?:@[\w.-]+/)?\w[\w.-]*)', extends[1] if extends else ""):
        if not any((place / "node_modules" / package).exists() for place in config.parents):
            return package
    return None


def install_advice(project: Project, file: Path, package: str) -> str:
    """The command that would make a package available to a file."""
    manifests = [place / "package.json" for place in file.parents]
    manifests = [each for each in manifests if each.is_file()]
    locks = ((place, name) for place in file.parents for name in _MANAGERS)
    own = manifests[0].parent if manifests else project.root
    top, lock = next((each for each in locks if (each[0] / each[1]).is_file()), (own, ""))
    manager, name = _MANAGERS.get(lock, "npm"), package.rpartition("@")[0] or package
    is_listed = any(f'"{name}"' in each.read_text(errors="replace") for each in manifests)
    if is_listed and name == package:
        return f"Run `{manager} install` in {top}."
    return f"Run `{manager} {'install' if manager == 'npm' else 'add'} {package}` in {own}."
