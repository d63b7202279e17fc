"""Lets a project have top-level modules with the same names as the server's packages.

The server's packages keep their names. The project's `assistants` is loaded as
`_project.assistants`, and that is what `import assistants` gives in the project's own files.
Python's import functions are wrapped only in a project that has such a module.
"""

import builtins
import importlib
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

OUR_APPS = ("assistants", "crons", "runs", "threads", "webhooks")
ALIAS = "_project"

_OUR_ROOT = Path(__file__).resolve().parents[__name__.count(".")]
# Django looks for these in each of our apps, and must not find the project's.
_DJANGO_LOOKS_FOR = {"admin", "apps", "management", "migrations", "models", "tasks", "templatetags"}

_plain_import, _plain_import_module = builtins.__import__, importlib.import_module
_roots: list[Path] = []
_clashing: set[str] = set()


def import_server_apps() -> None:
    """Import the server's packages from its own directory, whatever comes first on the path."""
    for name in OUR_APPS:
        file = getattr(sys.modules.get(name), "__file__", None)
        if file and Path(file).resolve().parent == _OUR_ROOT / name:
            continue
        # A hosting script may have imported its own already.
        for loaded in [each for each in sys.modules if _top(each) == name]:
            sys.modules[f"{ALIAS}.{loaded}"] = sys.modules.pop(loaded)
        spec = PathFinder.find_spec(name, [str(_OUR_ROOT)])
        assert spec and spec.loader
        sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])


def allow_in(roots: Iterable[Path]) -> None:
    """Make the clashing modules in these import roots importable from the files under them."""
    import_server_apps()
    for root in roots:
        is_the_server = (root / Path(__file__).resolve().relative_to(_OUR_ROOT)).exists()
        if root not in _roots and not is_the_server:
            _roots.append(root)
            _clashing.update(_clashing_names(root))
    _is_project_file.cache_clear()
    if not _clashing:
        return
    sys.modules.setdefault(ALIAS, ModuleType(ALIAS)).__path__ = [str(root) for root in _roots]
    if builtins.__import__ is not _import:
        builtins.__import__, importlib.import_module = _import, _import_module
        sys.meta_path.insert(0, _PlainNameFinder())


def is_server_app(module: str) -> bool:
    """Whether a Django app, given by its module's name, is one of the server's own."""
    return _top(module) in ("agentserver", *OUR_APPS)


def resolve(name: str) -> str:
    """The module to import for `name`: the project's own, unless only the server has one."""
    if _top(name) not in _clashing or (_is_ours(name) and not _is_the_projects(name)):
        return name
    if _top(name) == "agentserver":
        raise _ambiguous(f"import {name}", name, "Rename the project's.")
    return f"{ALIAS}.{name}"


def _import(
    name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
) -> ModuleType:
    """What an `import` statement calls."""
    top = _top(name)
    # Python's own C code passes an empty list, and then expects the plain name to be loaded.
    if level or top not in _clashing or fromlist == []:
        return _plain_import(name, globals, locals, fromlist, level)
    importer = globals or sys._getframe(1).f_globals
    if not _is_project_file(importer.get("__file__")):
        return _plain_import(name, globals, locals, fromlist, level)
    meant = resolve(name)
    module = _plain_import(meant, globals, locals, fromlist, level)

    if not fromlist:  # `import a.b` binds `a`, which cannot be both packages.
        ours, theirs = sys.modules[top], sys.modules.get(f"{ALIAS}.{top}")
        bound, other = (ours, theirs) if meant == name else (theirs, ours)
        if other and importer.get(top) is other:
            raise _ambiguous(f"import {name}", top, f"Write `from {name} import ...`.")
        assert bound
        return bound
    only_ours = [
        item
        for item in fromlist
        if meant != name
        and not hasattr(module, item)
        and resolve(f"{name}.{item}") == f"{name}.{item}"
    ]
    if only_ours and len(only_ours) < len(fromlist):
        statement = f"from {name} import {', '.join(fromlist)}"
        advice = f"Import the server's {', '.join(only_ours)} in a statement of its own."
        raise _ambiguous(statement, name, advice)
    return _plain_import(name, globals, locals, fromlist, level) if only_ours else module


def _import_module(name: str, package: str | None = None) -> ModuleType:
    if _top(name) in _clashing and _is_project_file(sys._getframe(1).f_globals.get("__file__")):
        name = resolve(name)
    return _plain_import_module(name, package)


class _PlainNameFinder:
    """Gives the project's `assistants.support` to a library that imports it by that name."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        top, *below = name.split(".")
        if top not in _clashing or top not in OUR_APPS or not below:
            return None
        if _is_ours(f"{top}.{below[0]}") or not _is_the_projects(name):
            return None
        if below[0] in _DJANGO_LOOKS_FOR and f"{ALIAS}.{top}.{below[0]}" not in sys.modules:
            return None
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = _plain_import_module(f"{ALIAS}.{module.__name__}")


def _clashing_names(root: Path) -> Iterable[str]:
    for name in OUR_APPS:
        # A folder with no code in it, such as `runs/` full of results, is no module.
        if any(any(root.glob(f"{name}{files}.py")) for files in ("", "/*", "/*/*", "/*/*/*")):
            yield name
    if (root / "agentserver.py").exists() or (root / "agentserver/__init__.py").exists():
        yield "agentserver"


@cache
def _is_project_file(file: str | None) -> bool:
    """Whether a file is the project's, and not the server's or a library's inside its folder."""
    if not file:
        return False
    path = Path(file).resolve()
    if any(path.is_relative_to(_OUR_ROOT / name) for name in ("agentserver", *OUR_APPS)):
        return False
    inside = (path.relative_to(root).parts for root in _roots if path.is_relative_to(root))
    return any("site-packages" not in parts for parts in inside)


def _is_ours(name: str) -> bool:
    return _has_module([_OUR_ROOT], name)


def _is_the_projects(name: str) -> bool:
    return _has_module(_roots, name)


def _has_module(roots: Sequence[Path], name: str) -> bool:
    places = (root.joinpath(*name.split(".")) for root in roots)
    return any(place.is_dir() or Path(f"{place}.py").is_file() for place in places)


def _top(name: str) -> str:
    return name.partition(".")[0]


def _ambiguous(statement: str, name: str, advice: str) -> ImportError:
    return ImportError(
        f"`{statement}` is ambiguous: both the project and Agent Server have {name!r}. {advice}"
    )
