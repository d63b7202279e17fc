"""Having the fork server import the big libraries that a project turns out to use.

A model provider's client takes seconds to import, which every process would spend again just when
runs are waiting for it. The libraries named here open no connection as they are imported.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module

_SAFE_TO_FORK = {
    *("langchain", "langchain_core", "langgraph", "langgraph_sdk", "langsmith"),
    *("langchain_anthropic", "langchain_openai", "anthropic", "openai"),
    *("fastapi", "httpcore", "httpx", "pydantic", "starlette"),
}


@contextmanager
def noting() -> Iterator[list[str]]:
    """Give a list that ends up naming such modules as were imported inside the block."""
    modules, variables = set(sys.modules), _variables()
    found: list[str] = []
    yield found
    # A project that sets a variable before an import may mean that import to see it.
    if _variables() == variables:
        found += [name for name in list(sys.modules) if name not in modules and _is_safe(name)]


def load(name: str) -> None:
    with suppress(Exception):  # The process that needs it will show the error.
        import_module(name)


def _variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("_")}


def _is_safe(name: str) -> bool:
    if name.partition(".")[0] not in _SAFE_TO_FORK:
        return False
    path = getattr(sys.modules.get(name), "__file__", None) or ""
    return "site-packages" in path or "dist-packages" in path  # Not a project's own `openai.py`.
