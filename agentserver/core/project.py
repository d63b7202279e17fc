"""The user's `langgraph.json`. Each app describes and reads its own section."""

import json
import logging
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from dotenv import dotenv_values
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from agentserver.core.env import ConfigError

logger = logging.getLogger(__name__)

ORIGINAL_ENVIRON = dict(os.environ)


class Section(BaseModel):
    """A part of the config. Keys that it does not declare are named in a warning."""

    model_config = ConfigDict(extra="allow", frozen=True)


class StrictSection(Section):
    """A part that guards something, so that a key it does not declare stops start-up."""

    model_config = ConfigDict(extra="forbid")


S = TypeVar("S", bound=Section)


class GraphEntry(BaseModel):
    path: str
    description: str | None = None


class _Outline(BaseModel):
    graphs: dict[str, GraphEntry | str] = Field(min_length=1)
    dependencies: list[str] = []
    env: dict[str, str | bool | int | float] | str | None = None


@dataclass(frozen=True)
class Project:
    path: Path
    document: dict[str, Any]
    graphs: dict[str, GraphEntry]
    dependency_dirs: list[Path]
    env: dict[str, str]
    env_file: Path | None

    @property
    def root(self) -> Path:
        return self.path.parent

    def section(self, key: str, shape: type[S]) -> S:
        """The section under a dotted key, with the shape's defaults if it is absent."""
        found: Any = self.document
        for name in key.split("."):
            if not isinstance(found, dict):
                raise ConfigError(f"{self.path}: {key}: its parent must be an object")
            found = {} if found.get(name) is None else found[name]
        try:
            section = shape.model_validate(found)
        except ValidationError as error:
            raise _explained(self.path, error, key) from None
        self._warn_of_extras(key, section)
        return section

    def _warn_of_extras(self, key: str, section: Section) -> None:
        for name in section.model_extra or {}:
            logger.warning("%s: %s.%s is not supported and has no effect", self.path, key, name)
        for name, value in section:
            if isinstance(value, Section):
                self._warn_of_extras(f"{key}.{name}", value)


def read_project(path: Path) -> Project:
    path = path.resolve()
    try:
        document = json.loads(path.read_bytes())
        outline = _Outline.model_validate(document)
    except ValidationError as error:
        raise _explained(path, error) from None
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}. Name the file with --config.") from None
    except ValueError as error:
        raise ConfigError(f"{path} is not valid JSON: {error}") from None
    env_file = local_path(path.parent, outline.env) if isinstance(outline.env, str) else None
    return Project(
        path=path,
        document=document,
        graphs={
            graph_id: GraphEntry(path=entry) if isinstance(entry, str) else entry
            for graph_id, entry in outline.graphs.items()
        },
        dependency_dirs=_dependency_dirs(path, outline.dependencies),
        env=_read_env_file(env_file) if env_file else _as_text(outline.env),
        env_file=env_file,
    )


def local_path(root: Path, written: str) -> Path:
    """A path as a config gives it, which may have been typed on Windows."""
    return (root / written.strip().replace("\\", "/")).resolve()


def config_path() -> Path:
    return Path(os.environ.get("AGENTSERVER_CONFIG") or "langgraph.json").resolve()


@cache
def current() -> Project:
    """This process's project. Commands such as `migrate` also work with none."""
    path = config_path()
    if "AGENTSERVER_CONFIG" not in os.environ and not path.exists():
        return Project(path, {}, {}, [], {}, None)
    return read_project(path)


def apply_env() -> None:
    """The real environment wins, so that a deployment can override a checked-in file."""
    for name, value in current().env.items():
        try:
            os.environ.setdefault(name, value)
        except (ValueError, OSError) as error:
            raise ConfigError(f"{current().path}: env: {name!r}: {error}") from None


def _dependency_dirs(path: Path, dependencies: list[str]) -> list[Path]:
    directories = []
    for name in dependencies:
        local = local_path(path.parent, name)
        if local.is_dir():
            directories.append(local)
        elif name.startswith((".", "/")) and not local.exists():
            raise ConfigError(f"{path}: dependencies: there is no directory {local}")
    return directories


def _read_env_file(path: Path) -> dict[str, str]:
    # Templates name a .env that is not checked in; start-up warns that it is missing.
    try:
        values = dotenv_values(path, encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"{path} cannot be read as UTF-8 text: {error}") from None
    return {name: value for name, value in values.items() if value is not None}


def _as_text(env: Any) -> dict[str, str]:
    return {
        name: value if isinstance(value, str) else json.dumps(value)
        for name, value in (env or {}).items()
    }


def _explained(path: Path, error: ValidationError, *prefix: str) -> ConfigError:
    problems = (
        f"{'.'.join(map(str, (*prefix, *problem['loc']))) or 'the top level'}: {problem['msg']}"
        for problem in error.errors()
    )
    return ConfigError(f"{path}: {'; '.join(problems)}")
