"""The user's `langgraph.json`. Each app describes and reads its own section."""

import json
import logging
import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeVar

from dotenv import dotenv_values
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from agentserver.project import variables
from agentserver.project.env import ConfigError

logger = logging.getLogger(__name__)

ORIGINAL_ENVIRON = dict(os.environ)


class Section(BaseModel):
    """A part of the config. Keys that it does not declare are named in a warning."""

    model_config = ConfigDict(extra="allow", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _null_means_the_default(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        # A key whose default is None keeps its null, to which it may give a meaning.
        defaulted = {name for name, field in cls.model_fields.items() if field.default is not None}
        return {k: v for k, v in given.items() if v is not None or k not in defaulted}


class StrictSection(Section):
    """A part that guards something, so that a key it does not declare stops start-up."""

    model_config = ConfigDict(extra="forbid")


S = TypeVar("S", bound=Section)

# For a key where zero, or an empty list or object, says the same as leaving it out.
EmptyIsUnset = BeforeValidator(lambda given: None if given in (0, [], {}) else given)


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("it holds a NUL character")
    return text


def _as_entry(written: Any) -> Any:
    if not isinstance(written, str | dict):
        raise ValueError('expected "./file.py:name", or an object with such a path')
    return {"path": written} if isinstance(written, str) else written


def _path_or_variables(written: Any) -> Any:
    if isinstance(written, dict):
        return {
            name: value if isinstance(value, str) else json.dumps(value)
            for name, value in written.items()
            if value is not None
        }
    if not isinstance(written, str | None):
        raise ValueError("expected the path of a .env file, or an object")
    return written and _without_nul(written)


_Text = Annotated[str, AfterValidator(_without_nul)]


class GraphEntry(BaseModel):
    """One entry of the config's `graphs`."""

    path: _Text
    description: _Text | None = None


class _Graphs(Section):
    graphs: dict[_Text, Annotated[GraphEntry, BeforeValidator(_as_entry)]] = Field(min_length=1)


class _Outline(Section):
    dependencies: list[_Text] = []
    env: Annotated[Any, AfterValidator(_path_or_variables)] = None


@dataclass(frozen=True)
class Project:
    """A project as read from its `langgraph.json`, its env file, and an image's variables."""

    path: Path
    document: dict[str, Any]
    graphs: dict[str, GraphEntry]
    dependency_dirs: list[Path]
    env: dict[str, str]
    env_file: Path | None
    env_warnings: tuple[str, ...] = ()
    """What was skipped in the env file. Start-up logs it, once logging is set up."""
    from_variables: tuple[str, ...] = ()
    """The sections that a variable gave, and that the file lacks or gives differently."""

    @property
    def root(self) -> Path:
        return self.path.parent

    def source_of(self, key: str) -> str:
        """The variable or the file that gave a dotted key, for messages."""
        top = key.partition(".")[0]
        return variables.OF_SECTION[top] if top in self.from_variables else str(self.path)

    def section(self, key: str, shape: type[S]) -> S:
        """The section under a dotted key, with the shape's defaults if it is absent."""
        found: Any = self.document
        for name in key.split("."):
            if not isinstance(found, dict):
                raise ConfigError(f"{self.source_of(key)}: {key}: its parent must be an object")
            found = {} if found.get(name) is None else found[name]
        try:
            section = shape.model_validate(found)
        except ValidationError as error:
            raise _config_error(self.source_of(key), error, key) from None
        self._warn_of_extras(key, section)
        return section

    def _warn_of_extras(self, key: str, section: Section) -> None:
        for name in section.model_extra or {}:
            where = self.source_of(key)
            logger.warning("%s: %s.%s is not supported and has no effect", where, key, name)
        for name, value in section:
            if isinstance(value, Section):
                self._warn_of_extras(f"{key}.{name}", value)


def read_project(path: Path) -> Project:
    """Read and check a `langgraph.json` and the variables that replace its sections.

    It raises `ConfigError` if they are wrong.
    """
    path = path.resolve()
    written = {} if _needs_no_file(path) else _read_document(path)
    outline = _checked(_Outline, written, path)
    names_a_file = outline.env and isinstance(outline.env, str)
    env_file = local_path(path.parent, outline.env) if names_a_file else None
    env, env_warnings = _read_env_file(env_file) if env_file else (outline.env or {}, [])
    given = variables.sections({**env, **os.environ})
    document, in_an_image = written | given, "graphs" in given
    graphs = _checked(_Graphs, document, variables.GRAPHS if in_an_image else path).graphs
    directories = _dependency_dirs(path, outline.dependencies, may_have_moved=in_an_image)
    if in_an_image:
        directories += variables.import_roots((each.path for each in graphs.values()), path.parent)
    return Project(
        path=path,
        document=document,
        graphs=graphs,
        dependency_dirs=directories,
        env=env,
        env_file=env_file,
        env_warnings=tuple(env_warnings),
        from_variables=tuple(key for key in given if given[key] != written.get(key)),
    )


def _needs_no_file(path: Path) -> bool:
    """Whether variables alone describe the project. A file that was asked for must exist."""
    is_usual = path == Path("langgraph.json").resolve()
    return is_usual and not path.exists() and "graphs" in variables.sections(os.environ)


def _read_document(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes(), object_pairs_hook=variables.without_duplicate_keys)
        if not isinstance(document, dict):
            raise ValueError("the top level must be an object")
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}. Name the file with --config.") from None
    except json.JSONDecodeError as error:
        raise ConfigError(f"{path} is not valid JSON: {error}{_syntax_hint(error)}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid JSON: {error}") from None
    return document


def _checked(shape: type[S], document: dict[str, Any], source: Path | str) -> S:
    try:
        return shape.model_validate(document)
    except ValidationError as error:
        raise _config_error(source, error) from None


def local_path(root: Path, written: str) -> Path:
    """Resolve a path from the config, which may have been typed on Windows."""
    return (root / written.strip().replace("\\", "/")).resolve()


def config_path() -> Path:
    return Path(os.environ.get("AGENTSERVER_CONFIG") or "langgraph.json").resolve()


@cache
def current() -> Project:
    """This process's project. Commands such as `migrate` also work with none."""
    path = config_path()
    if not ("AGENTSERVER_CONFIG" in os.environ or path.exists() or _needs_no_file(path)):
        given = variables.sections(os.environ)
        return Project(path, given, {}, [], {}, None, from_variables=tuple(given))
    return read_project(path)


def apply_env() -> None:
    """Add the project's `env` to the environment. Variables that are already set win."""
    for name, value in current().env.items():
        try:
            os.environ.setdefault(name, value)
        except (ValueError, OSError) as error:
            raise ConfigError(f"{current().path}: env: {name!r}: {error}") from None


def _dependency_dirs(path: Path, dependencies: list[str], *, may_have_moved: bool) -> list[Path]:
    directories = []
    for name in dependencies:
        local = local_path(path.parent, name)
        if local.is_dir():
            directories.append(local)
        elif name.startswith((".", "/")) and not (local.exists() or may_have_moved):
            raise ConfigError(f"{path}: dependencies: there is no directory {local}")
    return directories


def _syntax_hint(error: json.JSONDecodeError) -> str:
    before, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if not before and not rest:
        return ". The file is empty."
    if rest.startswith(("//", "/*", "#")):
        return ". JSON allows no comments."
    if before.endswith(",") and rest.startswith(("}", "]")):
        return ". JSON allows no comma after the last item."
    return ""


def _read_env_file(path: Path) -> tuple[dict[str, str], list[str]]:
    """The file's variables, and warnings. A skipped line may be secret, so it is not quoted."""
    warnings: list[str] = []

    def keep_for_later(record: logging.LogRecord) -> bool:
        warnings.append(f"{path}: {record.getMessage()}, so it is skipped. Write NAME=value.")
        return False

    dotenv_log = logging.getLogger("dotenv.main")
    dotenv_log.addFilter(keep_for_later)
    try:
        with path.open(encoding="utf-8-sig") as stream:
            values = dotenv_values(stream=stream)
    except FileNotFoundError:  # Templates name a .env that is not checked in.
        return {}, [f"env: there is no file {path}"]
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"{path} cannot be read as UTF-8 text: {error}") from None
    finally:
        dotenv_log.removeFilter(keep_for_later)
    if None in values.values():
        warnings.append(f"{path}: a line with no = is skipped. Write NAME=value.")
    return {name: value for name, value in values.items() if value is not None}, warnings


def _config_error(source: Path | str, error: ValidationError, *prefix: str) -> ConfigError:
    problems = (
        f"{'.'.join(map(str, (*prefix, *problem['loc'])))}: {_reason(problem)}"
        for problem in error.errors()
    )
    return ConfigError(f"{source}: {'; '.join(problems)}")


def _reason(problem: Any) -> str:
    if problem["type"] == "extra_forbidden":
        return "there is no such setting"
    return problem["msg"].removeprefix("Value error, ")
