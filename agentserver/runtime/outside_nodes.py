"""Making LangGraph's `get_config()` and `get_store()` work in app code that is not a node."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from langchain_core.runnables.config import var_child_runnable_config
from langgraph.runtime import Runtime

from agentserver import compat
from agentserver.encoding import Json
from agentserver.runtime import backends


def runtime(configurable: Json, context: Any = None) -> Runtime[Any]:
    """A `Runtime` like the one that LangGraph makes for a run with this `configurable`."""
    return Runtime(context=context, store=backends.store(), **compat.server_info(configurable))


@contextmanager
def provide_config(given: Any) -> Iterator[None]:
    """Make `get_config()` return `given` inside the block."""
    outer = var_child_runnable_config.set(given)
    try:
        yield
    finally:
        var_child_runnable_config.reset(outer)


def provide_store() -> AbstractContextManager[None]:
    """Make `get_store()` work inside the block, for routes, lifespans and auth handlers."""
    return provide_config({"configurable": {compat.RUNTIME: Runtime(store=backends.store())}})
