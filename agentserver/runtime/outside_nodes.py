"""What LangGraph's `get_config()` and `get_store()` find when no node is running."""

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
def config(given: Any) -> Iterator[None]:
    outer = var_child_runnable_config.set(given)
    try:
        yield
    finally:
        var_child_runnable_config.reset(outer)


def store() -> AbstractContextManager[None]:
    """For the app's code that belongs to no graph: its routes, lifespan and auth handlers."""
    return config({"configurable": {compat.RUNTIME: Runtime(store=backends.store())}})
