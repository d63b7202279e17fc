"""The points at which a host decides what a request means and what a reply says.

A script imports this before Django is set up, so it must not need the settings.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.graph.state import CompiledStateGraph
from starlette.requests import Request


@dataclass(frozen=True)
class InvocationsOptions:
    """The optional behaviours of an Invocations host."""

    resilient_background: bool = False
    """Accept `background: true`."""
    steerable_conversations: bool = False
    """A new turn supersedes the session's running one instead of being refused."""


class Hooks:
    """The methods that a host may override.

    The first three run in an API process, and the other three in a worker.
    """

    def __init__(
        self,
        graph: Runnable,
        *,
        output_parser: Callable[[Any], str] | None = None,
        options: Any = None,
    ) -> None:
        self._graph, self._output_parser = graph, output_parser
        self.options = InvocationsOptions(
            bool(getattr(options, "resilient_background", False)),
            bool(getattr(options, "steerable_conversations", False)),
        )
        if type(self).build_input is Hooks.build_input and _lacks_messages(graph):
            raise ValueError(
                "The graph's state has no `messages`. "
                "Host it with a subclass of InvocationsHostServer that overrides build_input."
            )

    @property
    def graph(self) -> Runnable:
        return self._graph

    async def parse_request(self, request: Request) -> tuple[Any, bool]:
        """Gives the message and whether to stream. A `ValueError` becomes a 400."""
        body = await _json_object(request)
        message = body.get("message")
        if not (message and isinstance(message, str | list)):
            raise ValueError("message: Must be a non-empty string, or a non-empty list of answers.")
        return message, _flag(body, "stream")

    async def parse_execution_options(
        self, request: Request, *, stream: bool
    ) -> tuple[bool, str | None]:
        """Gives `background` and `previous_invocation_id`. A `ValueError` becomes a 400."""
        body = await _json_object(request)
        previous = body.get("previous_invocation_id")
        if previous is not None and not (previous and isinstance(previous, str)):
            raise ValueError("previous_invocation_id: Must be a non-empty string, or null.")
        return _flag(body, "background"), previous

    def build_runnable_config(self, request: Request) -> RunnableConfig:
        """Config that comes from the request. It is stored with the turn, so it must be JSON."""
        return {"configurable": {"thread_id": request.state.thread_id}}

    def build_task_runnable_config(self, session_id: str, context: Any) -> RunnableConfig:
        """Config for one attempt, laid over the request's. It may hold any object."""
        signals = {"invocation_context": context, "invocation_cancellation_signal": context.cancel}
        return {"configurable": {"thread_id": context.task_id, **signals}}

    def build_input(self, message: Any) -> Any:
        """The graph's input for text. While the graph is paused, only a `Command` runs."""
        return {"messages": [HumanMessage(message)]}

    def parse_output(self, output: Any) -> str:
        """The reply's text, from the final state."""
        if self._output_parser:
            return self._output_parser(output)
        if isinstance(output, str):
            return output
        said = last_ai_message(output)
        return str(said.text) if said else ""


def last_ai_message(output: Any) -> AIMessage | None:
    held: Any = output.get("messages") if isinstance(output, Mapping) else output
    for each in reversed(held if isinstance(held, list) else [held]):
        try:
            (message,) = convert_to_messages([each])
        except (ValueError, NotImplementedError):
            continue  # A state with no reducer may keep anything there.
        if isinstance(message, AIMessage):
            return message
    return None


def _lacks_messages(graph: Runnable) -> bool:
    return isinstance(graph, CompiledStateGraph) and "messages" not in graph.channels


async def _json_object(request: Request) -> dict[str, Any]:
    if not isinstance(body := await request.json(), dict):
        raise ValueError("body: Must be a JSON object.")
    return body


def _flag(body: dict[str, Any], name: str) -> bool:
    if not isinstance(value := body.get(name, False), bool):
        raise ValueError(f"{name}: Must be true or false.")
    return value
