"""The paths that a project names, and how to write them for the image."""

import os
import shlex
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agentserver.project import Project, javascript, local_path
from agentserver.project.env import ConfigError

_CODE_KEYS = (
    *("auth.path", "http.app", "store.path", "store.index.embed", "checkpointer.path"),
    *("encryption.path", "priority.path", "invocations.host"),
)


def resolve(base: Path, written: str, where: object) -> Path:
    """A path that must lead to the same file in the image as it does here."""
    if written.strip().startswith(("/", "~")):
        raise ConfigError(f"{where}: {written} will not exist in the image. Make it relative.")
    if not (path := local_path(base, written)).exists():
        raise ConfigError(f"{where}: there is no {path}")
    return path


def relative(path: Path, start: Path) -> str:
    """The way from `start` to `path`, in characters that Docker and Compose take literally."""
    text = os.path.relpath(path, start)
    if not text.isprintable() or set(text) & set('$"\\*?[]'):
        raise ConfigError(f"{str(path)!r} cannot be named in a Dockerfile. Rename it.")
    return text


def argument(path: Path, start: Path) -> str:
    """The same, in a form that an installer cannot take for a package's name."""
    text = relative(path, start)
    return text if text.partition("/")[0] in (".", "..") else f"./{text}"


def quoted(path: Path, start: Path) -> str:
    """The same, as one word of a shell command."""
    return shlex.quote(argument(path, start))


def code_folders(project: Project) -> Iterator[Path]:
    """The folder of each file of code that the config names."""
    named = {f"graphs.{name}": entry.path for name, entry in project.graphs.items()}
    for key in _CODE_KEYS:
        if isinstance(found := lookup(project.document, key), str):
            named[key] = found
    for key, written in named.items():
        where, location = f"{project.path}: {key}", written.strip().rpartition(":")[0]
        if location.endswith(".py"):
            yield resolve(project.root, location, where).parent
        elif script := javascript.parse(project, written):
            if written.strip().startswith("/"):
                resolve(project.root, written, where)
            # A script that the build makes may not be there yet.
            yield next(filter(Path.is_dir, script.file.parents))


def outermost(paths: list[Path]) -> list[Path]:
    """The paths that are not inside another of them."""
    return sorted({path for path in paths if not set(path.parents) & set(paths)})


def lookup(document: Any, dotted: str) -> Any:
    for key in dotted.split("."):
        document = document.get(key) if isinstance(document, dict) else None
    return document


def read_text(path: Path) -> str:
    """A file's text, or none if it is missing. PowerShell saves `pip freeze` as UTF-16."""
    data = path.read_bytes() if path.is_file() else b""
    is_wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    return data.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None
