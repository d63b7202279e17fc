"""Calling the graph for one attempt. A protocol with needs of its own registers a subclass."""

from contextlib import AbstractContextManager, aclosing, nullcontext
from dataclasses import replace
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from django.conf import settings
from langchain_core.tracers.context import tracing_v2_enabled
from langgraph.errors import ParentCommand
from langgraph.pregel import Pregel
from langgraph.types import Command
from langsmith.utils import tracing_is_enabled

from agentserver.core import compat, env, graphs, runconfig
from agentserver.core.encoding import Json
from runs.execution import resumption, toolcalls
from runs.execution.translation import Translator
from runs.models import Run
from threads import clock
from threads.checkpoints import api as checkpoints
from threads.commands import to_command
from threads.models import ThreadStatus
from threads.snapshots import Summary

if TYPE_CHECKING:
    from runs.execution.attempt import Attempt

_MODES_WITH_CHECKPOINT_IDS = {"checkpoints", "debug"}
_LANGGRAPH_VERSION = version("langgraph")

registry: dict[str, type["Driver"]] = {}
"""By the name that `Origin.driver` gives. Runs store that name, so it must never change."""


def for_attempt(attempt: "Attempt") -> "Driver":
    name = attempt.run.private.get("driver")
    return (registry[name] if name else Driver)(attempt)


class Driver:
    def __init__(self, attempt: "Attempt") -> None:
        self.attempt, self.run, self.kwargs = attempt, attempt.run, attempt.run.kwargs

    async def execute(self) -> Summary:
        await clock.wait_until_after(self.attempt.claim.head_checkpoint_id)
        config = self.config()
        saver = checkpoints.for_run(self.attempt.fence, self._gathering())
        opened = graphs.opened(
            self.run.graph_id,
            config,
            "threads.create_run",
            user=self.run.user,
            context=self.kwargs["context"],
            checkpointer=saver,
        )
        async with opened as graph:
            self.attempt.private_keys = graphs.private_keys(graph)
            head = resumption.at_head(config)
            start = await resumption.plan(self.run, graph, config, await self.input(graph, head))
            try:
                with self._tracing():
                    summary = start and await self.stream(graph, start.input, start.config)
            except ParentCommand as handoff:
                # The parent is the client's graph: RemoteGraph raises this again there.
                summary = None
                self.attempt.emit("command", replace(handoff.args[0], graph=Command.PARENT))
            finally:
                await checkpoints.flush(saver)
            return summary or Summary.of(await graph.aget_state(head))

    def config(self) -> Any:
        run = self.run
        ids = {"run_id": str(run.pk), "thread_id": str(run.thread_id)}
        configurable = {
            **run.config["configurable"],
            "langgraph_request_id": ids["run_id"],
            **run.private.get("configurable", {}),
            **runconfig.user_values(run.user),
            **(self.kwargs["checkpoint"] or {}),
            **({compat.STRICT_RESUME: True} if self.kwargs["strict_resume"] else {}),
            **ids,
        }
        metadata = {**run.config.get("metadata", {}), **run.metadata, **_circumstances(run), **ids}
        return {**run.config, "run_id": run.pk, "configurable": configurable, "metadata": metadata}

    async def input(self, graph: Pregel, head: Any) -> Any:
        """What a first attempt sends. Retries are worked out from it."""
        if self.kwargs["command"]:
            return to_command(self.kwargs["command"])
        return await self.with_tool_calls_closed(graph, head, self.kwargs["input"])

    async def with_tool_calls_closed(self, graph: Pregel, head: Any, given: Any) -> Any:
        left_unfinished = self.attempt.claim.thread_status != ThreadStatus.IDLE
        if not (settings.CLOSE_DANGLING_TOOL_CALLS and left_unfinished):
            return given
        return await toolcalls.closed(graph, head, self.kwargs["checkpoint"], given)

    def options(self, graph: Pregel) -> Json:
        return {
            "context": graphs.context_for(graph, self.kwargs["context"]),
            "output_keys": graph.output_channels,
            **self.attempt.control.options,
            **{k: self.kwargs[k] for k in ("interrupt_before", "interrupt_after", "durability")},
        }

    async def stream(self, graph: Pregel, input: Any, config: Any) -> Summary | None:
        """Run the graph and emit its events. Gives the final state if the stream showed it."""
        modes = self.kwargs["stream_mode"]
        translator = Translator(modes, self.kwargs["subgraphs"], self.attempt.emit)
        options = {**self.options(graph), **translator.options()}
        parts: Any
        if "events" in modes:
            # Left to itself, this call would lower the limit to LangChain's 25.
            limit = (graph.config or {}).get("recursion_limit", compat.DEFAULT_RECURSION_LIMIT)
            config = {"recursion_limit": limit, **config}
            parts = graph.astream_events(input, config, version="v2", **options)
            take = translator.take_callback_event
        else:
            parts, take = graph.astream(input, config, **options), translator.take
        async with aclosing(parts):
            async for part in parts:
                take(part)
                await self.attempt.keep_pace()
        return translator.final_state(graph)

    def tells_checkpoint_ids(self) -> bool:
        return not _MODES_WITH_CHECKPOINT_IDS.isdisjoint(self.kwargs["stream_mode"])

    def _gathering(self) -> str | None:
        """Not for a client that is told checkpoint ids, which it may use at once."""
        behind = self.kwargs["durability"] == "async" and not self.tells_checkpoint_ids()
        return str(self.run.thread_id) if behind else None

    def _tracing(self) -> AbstractContextManager[Any]:
        wanted = self.kwargs["langsmith_tracer"]
        return tracing_v2_enabled(**wanted) if wanted and tracing_is_enabled() else nullcontext()


def _circumstances(run: Run) -> Json:
    """What a graph's metadata says about this attempt and the server that makes it."""
    url = settings.PUBLIC_URL or env.text("AGENTSERVER_SELF_URL") or run.private.get("api_url")
    return {
        "run_attempt": run.attempt,
        "langgraph_api_url": url,
        "langgraph_version": _LANGGRAPH_VERSION,
        "langgraph_host": "self-hosted",
    }
