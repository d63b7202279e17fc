"""Importing what a config names as `./file.py:attribute` or `package.module:attribute`."""

import hashlib
import importlib
import importlib.util
import sys
import traceback
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack
from functools import cache
from inspect import isawaitable
from pathlib import Path
from types import ModuleType
from typing import Any

from agentserver import project
from agentserver.project import javascript, nameclashes
from agentserver.project.env import ConfigError


def load(reference: str, purpose: str) -> Any:
    """Import a user's object. `purpose` says in errors which key named it."""
    where = f"{project.current().source_of(purpose)}: {purpose} ({reference})"
    location, _, attribute = reference.strip().rpartition(":")
    if javascript.parse(project.current(), reference):
        raise ConfigError(f"{where}: JavaScript and TypeScript are not supported for {purpose}")
    if not location or not attribute:
        raise ConfigError(f"{where}: expected ./file.py:name or package.module:name")
    _extend_import_path()
    try:
        module = _import(location)
    except (Exception, SystemExit) as error:
        raise ConfigError(f"{where}: {format_error(error)}") from None
    if not hasattr(module, attribute):
        raise ConfigError(f"{where}: {location} defines no {attribute!r}")
    return getattr(module, attribute)


async def open_instance(named: Any, kind: type, stack: AsyncExitStack) -> Any:
    """Get a `kind` that is given as itself, a context manager, or a function that makes one."""
    ready_made = (kind, AbstractAsyncContextManager, AbstractContextManager)
    found = named() if callable(named) and not isinstance(named, ready_made) else named
    found = await enter_result(found, stack)
    if not isinstance(found, kind):
        raise TypeError(f"expected a {kind.__name__}, not {type(found).__name__}")
    return found


async def enter_result(made: Any, stack: AsyncExitStack) -> Any:
    """Await what a user's function returned if need be, and enter it if a context manager."""
    if isawaitable(made):
        made = await made
    if isinstance(made, AbstractAsyncContextManager):
        return await stack.enter_async_context(made)
    return stack.enter_context(made) if isinstance(made, AbstractContextManager) else made


def make_importable_early() -> None:
    """Put the project on the import path, for its Django settings and apps.

    It comes last on the path for now, so that its `celery.py` is not taken for Celery.
    """
    sys.path += [str(root) for root in _import_roots() if str(root) not in sys.path]


@cache
def _extend_import_path() -> list[Path]:
    roots = _import_roots()
    sys.path[:0] = [str(root) for root in roots]
    return roots


def _import_roots() -> list[Path]:
    current = project.current()
    bases = dict.fromkeys([*current.dependency_dirs, current.root])
    # Installing a project with a src layout would make its packages importable too.
    sources = [base / "src" for base in bases if (base / "src").is_dir()]
    roots = [*bases, *(src for src in sources if not (src / "__init__.py").exists())]
    packages = [root for root in roots if (root / "__init__.py").exists()]
    above = [package.parent for package in packages if package.name in nameclashes.OUR_APPS]
    nameclashes.allow_in([*roots, *above])
    return roots


def _import(location: str) -> ModuleType:
    if not location.endswith(".py") and "/" not in location:
        return importlib.import_module(nameclashes.resolve(location))
    path = project.local_path(project.current().root, location)
    if not path.is_file():
        raise FileNotFoundError(f"there is no file {path}")
    # Under its real name, a file is run once and its relative imports work.
    for root in sorted(_extend_import_path(), key=lambda root: -len(root.parts)):
        if path.is_relative_to(root) and (name := _importable_name(path, root)):
            return importlib.import_module(name)
    return _import_detached(path)


def _importable_name(path: Path, root: Path) -> str | None:
    # A dependency directory may itself be a package.
    while (root / "__init__.py").exists() and root.name.isidentifier():
        root = root.parent
    if str(root) not in sys.path:
        sys.path.append(str(root))
    parts = path.relative_to(root).with_suffix("").parts
    name = ".".join(parts).removesuffix(".__init__")
    try:
        meant = nameclashes.resolve(parts[0])
        top = importlib.util.find_spec(meant)
    except (ImportError, ValueError):
        return None
    places = [top.origin, *(top.submodule_search_locations or ())] if top else []
    found_here = any(place and Path(place).resolve().is_relative_to(root) for place in places)
    if not found_here or any("." in part for part in parts):
        return None
    return meant + name.removeprefix(parts[0])


def _import_detached(path: Path) -> ModuleType:
    """Import a file that has no name of its own, as part of a package made of its directory."""
    package = f"_project_{hashlib.sha256(bytes(path.parent)).hexdigest()[:8]}"
    if package not in sys.modules:
        sys.modules[package] = ModuleType(package)
        sys.modules[package].__path__ = [str(path.parent)]
    return importlib.import_module(f"{package}.{path.stem}")


def format_error(error: BaseException) -> str:
    """An error from the user's code with its traceback, less the import machinery's frames."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename not in (__file__, nameclashes.__file__)
        and "importlib" not in frame.filename
    ]
    cause = "".join([*traceback.format_exception_only(error), *traceback.format_list(frames)])
    return cause.rstrip()
