"""The package's metadata tells the truth about what the source needs."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tests.harness import ROOT

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
SOURCES = [path for package in PACKAGES for path in (ROOT / package).rglob("*.py")]
REQUIRED = [Requirement(line) for line in PYPROJECT["project"]["dependencies"]]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_every_imported_package_is_declared():
    extras = PYPROJECT["project"]["optional-dependencies"].values()
    optional = [Requirement(line) for extra in extras for line in extra]
    declared = {canonicalize_name(each.name) for each in REQUIRED + optional}
    providers = packages_distributions()
    imported = {name.partition(".")[0] for path in SOURCES for name in imports(path)}
    foreign = imported - set(PACKAGES) - sys.stdlib_module_names
    undeclared = {
        name for name in foreign if not declared & set(map(canonicalize_name, providers[name]))
    }
    assert undeclared == set()


def test_the_oldest_environment_holds_exactly_the_floors():
    lines = (ROOT / "tests/versions/oldest.txt").read_text().splitlines()
    pins = {each.name: next(iter(each.specifier)).version for each in map(Requirement, lines)}
    for required in REQUIRED:
        (floor,) = (each.version for each in required.specifier if each.operator == ">=")
        assert Version(pins[required.name]) == Version(floor), required.name


def test_private_langgraph_names_are_in_one_module():
    private = re.compile(r"(langgraph|langchain)[\w.]*\._")
    users = {
        path.name
        for path in SOURCES
        if "__pregel" in path.read_text() or any(map(private.match, imports(path)))
    }
    assert users == {"compat.py"}
