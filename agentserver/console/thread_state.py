"""Reading a thread's state and graph as its own user. Any of these reads may fail."""

from typing import Any

from langchain_core.messages import convert_to_messages
from langgraph.types import StateSnapshot

from agentserver.api.errors import NotFound
from agentserver.auth.callers import Caller, User
from agentserver.console import followups
from agentserver.encoding import Json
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
    if not thread.graph_id:
        raise NotFound("The thread has had no run.")
    assistant_id = thread.state_config.get("configurable", {}).get("assistant_id")
    as_run = Assistant(pk=assistant_id, graph_id=thread.graph_id, config=thread.state_config)
    return introspection.drawing(Caller(user(thread)), as_run)


def unanswered_calls(thread: Thread, checkpoint_id: str) -> list[Any]:
    """The tool calls that had no result at a checkpoint."""
    if not (found := snapshot(thread, checkpoint_id)).created_at:
        raise NotFound("The checkpoint is no longer stored.")
    messages = found.values.get("messages") if isinstance(found.values, dict) else None
    return toolcalls.unanswered(convert_to_messages(messages or []))
