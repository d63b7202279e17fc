"""Reading a thread's state and graph as its own user. Any of these reads may fail."""

from typing import Any

from langchain_core.messages import convert_to_messages
from langgraph.types import StateSnapshot

from agentserver.api.errors import NotFound
from agentserver.auth.callers import Caller, User
from agentserver.console import followups
from agentserver.encoding import Json
from agentserver.graphs import runconfig
from assistants import introspection
from assistants.models import Assistant
from runs.execution import toolcalls
from threads import access, state, values
from threads.models import Thread


def user(thread: Thread) -> User | None:
    """The user of the thread's last run, which a graph factory may need."""
    run = followups.last_run(thread)
    return run.user if run else None


def snapshot(thread: Thread, checkpoint_id: str | None = None) -> StateSnapshot:
    checkpoint = {"checkpoint_id": checkpoint_id} if checkpoint_id else None
    return state.read(thread, user(thread), checkpoint)


def saved_values(thread: Thread) -> Any:
    """The values as the last run left them, from the thread's row. This needs no graph."""
    return values.whole(access.find(thread.pk, whole=True, discarded=True))


def graph(thread: Thread) -> Json:
    """The nodes and edges of the graph that last ran on the thread."""
    return introspection.drawing(Caller(user(thread)), _as_run(thread))


def check_tool_call(thread: Thread, name: str, arguments: Json) -> list[str] | None:
    """What the graph's tool would refuse in the arguments, or None if it has no such tool."""
    return introspection.check_tool_call(Caller(user(thread)), _as_run(thread), name, arguments)


def _as_run(thread: Thread) -> Assistant:
    """An unsaved assistant like the one that last ran on the thread, which may have changed."""
    if not thread.graph_id:
        raise NotFound("The thread has had no run.")
    given = thread.state_config.get("configurable", {})
    return Assistant(
        pk=given.get("assistant_id"),
        graph_id=thread.graph_id,
        config=thread.state_config,
        registry_tools=given.get(runconfig.TOOLS_KEY, []),
    )


def unanswered_calls(thread: Thread, checkpoint_id: str) -> list[Any]:
    """The tool calls that had no result at a checkpoint."""
    if not (found := snapshot(thread, checkpoint_id)).created_at:
        raise NotFound("The checkpoint is no longer stored.")
    messages = found.values.get("messages") if isinstance(found.values, dict) else None
    return toolcalls.unanswered(convert_to_messages(messages or []))
