"""The libraries that are safe to import before a fork, and which of them a project uses."""

import re
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from agentserver.embedded.sources import source_directories
from agentserver.project.config import Project

# These need no Django settings. Daphne's server is left out, since it opens an event loop.
OF_THE_SERVER = (
    "agentserver.compat",
    "agentserver.db",
    "billiard.pool",
    "celery.app.amqp",
    "celery.apps.beat",
    "celery.apps.worker",
    "celery.backends.base",
    "celery.worker.consumer",
    "daphne.http_protocol",
    "daphne.ws_protocol",
    "django.contrib.admin",
    "django.core.management.commands.migrate",
    "django.db.backends.postgresql.base",
    "django.test",
    "kombu.transport.redis",
    "twisted.internet.asyncioreactor",
    "twisted.internet.endpoints",
)
# Slow to import, and known to start no thread and open no connection meanwhile.
OF_PROJECTS = {
    "anthropic",
    "deepagents",
    "fastapi",
    "langchain",
    "langchain_anthropic",
    "langchain_core",
    "langchain_openai",
    "langgraph",
    "openai",
}

_IMPORT = re.compile(rb"^(?:from|import) ([\w.]+)", re.MULTILINE)
_MODEL = re.compile(rb"""["'](anthropic|openai):\w""")  # As `init_chat_model` takes it.


def used_by(project: Project) -> list[str]:
    """The modules of `OF_PROJECTS` that the project's files name. No code of its own is run."""
    roots = {project.root, *project.dependency_dirs}
    named = {name for file in _files(roots) for name in _modules_named_in(file)}
    installed = {name for name in OF_PROJECTS if _is_a_library(name, roots)}
    return sorted(name for name in named if name.partition(".")[0] in installed)


def _files(roots: set[Path]) -> set[Path]:
    return {
        file
        for root in roots
        for directory in source_directories(root)
        if "tests" not in directory.relative_to(root).parts
        for file in directory.glob("*.py")
        if file.is_file()
    }


def _modules_named_in(file: Path) -> Iterator[str]:
    with suppress(OSError):
        text = file.read_bytes()
        yield from (name.decode() for name in _IMPORT.findall(text))
        yield from (f"langchain_{provider.decode()}" for provider in _MODEL.findall(text))


def _is_a_library(name: str, roots: set[Path]) -> bool:
    """False if it is absent, or is the project's own, or the project has a module of that name."""
    spec = find_spec(name)
    places = (spec and spec.submodule_search_locations) or []
    own = [root / folder / name for root in roots for folder in ("", "src")]
    return (
        bool(places)
        and all(Path(place).parent.name.endswith("-packages") for place in places)
        and not any(path.is_dir() or path.with_suffix(".py").exists() for path in own)
    )
