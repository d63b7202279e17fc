"""Calling the graph for one attempt. A protocol with needs of its own registers a subclass."""

from contextlib import AbstractContextManager, aclosing, nullcontext
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

from django.conf import settings
from langchain_core.tracers.context import tracing_v2_enabled
from langgraph.errors import ParentCommand
from langgraph.types import Command, StateSnapshot
from langsmith.utils import tracing_is_enabled

from agentserver import compat, graphs
from agentserver.encoding import Json
from agentserver.graphs import Graph, StreamOptions, runconfig, stored
from agentserver.project import devservices
from runs.execution import replies, resumption, toolcalls
from runs.execution.attempt import Attempt
from runs.execution.translation import Translator
from runs.models import Run
from threads import clock
from threads.checkpoints import api as checkpoints
from threads.commands import to_command
from threads.models import ThreadStatus
from threads.snapshots import Summary

_MODES_WITH_CHECKPOINT_IDS = {"checkpoints", "debug"}
_LANGGRAPH_VERSION = version("langgraph")

registry: dict[str, type["Driver"]] = {}
"""By the name that `Origin.driver` gives. Runs store that name, so it must never change."""


def for_attempt(attempt: Attempt) -> "Driver":
    name = attempt.run.private.get("driver")
    return (registry[name] if name else Driver)(attempt)


class Driver:
    def __init__(self, attempt: Attempt) -> None:
        self.attempt, self.run, self.options = attempt, attempt.run, attempt.run.options

    async def execute(self) -> Summary:
        await clock.wait_until_after(self.attempt.claim.head_checkpoint_id)
        config = self.config()
        if replies.are_kept(self.run):
            self.attempt.replies = replies.Replies(config, self.options.subgraphs)
        blank = str(self.run.thread_id) if self.attempt.claim.is_blank else None
        saver = checkpoints.for_run(self.attempt.fence, self._batch_key(), blank)
        opened = graphs.opened(
            self.run.graph_id,
            config,
            "threads.create_run",
            user=self.run.user,
            context=self.options.context,
            checkpointer=saver,
        )
        async with opened as graph:
            self.attempt.private_keys = graph.outline.private_keys
            head = resumption.at_head(config)
            given, ask_again = await self.input(graph, head), partial(self._ask_again, graph, head)
            try:
                with self._tracing():
                    start = await resumption.plan(self.attempt, graph, config, given, ask_again)
                    summary = start and await self.stream(graph, start.input, start.config)
            except ParentCommand as handoff:
                # The parent is the client's graph: RemoteGraph raises this again there.
                summary = None
                self.attempt.emit("command", replace(handoff.args[0], graph=Command.PARENT))
            finally:
                await checkpoints.flush(saver)
            return summary or Summary.of(await self._state_at_rest(graph, head))

    def config(self) -> Any:
        run = self.run
        ids = {"run_id": str(run.pk), "thread_id": str(run.thread_id)}
        configurable = {
            **run.config["configurable"],
            "langgraph_request_id": ids["run_id"],
            **run.private.get("configurable", {}),
            **runconfig.user_values(run.user),
            **(self.options.checkpoint or {}),
            **({compat.STRICT_RESUME: True} if self.options.strict_resume else {}),
            **ids,
        }
        metadata = {
            **run.config.get("metadata", {}),
            **run.metadata,
            **_attempt_metadata(run),
            **ids,
        }
        return {**run.config, "run_id": run.pk, "configurable": configurable, "metadata": metadata}

    async def input(self, graph: Graph, head: Any) -> Any:
        """What a first attempt sends. Retries are worked out from it."""
        if self.options.command:
            return to_command(self.options.command)
        return await self.with_tool_calls_closed(graph, head, self.options.input)

    async def with_tool_calls_closed(self, graph: Graph, head: Any, given: Any) -> Any:
        left_unfinished = self.attempt.claim.thread_status != ThreadStatus.IDLE
        if not (left_unfinished and (settings.CLOSE_DANGLING_TOOL_CALLS or self.attempt.replies)):
            return given
        return await toolcalls.closed(graph, head, self.options.checkpoint, given)

    def stream_options(self) -> StreamOptions:
        durability = self.options.durability
        if durability == "async" and self.attempt.listener.guards_answers:
            durability = "sync"  # So that no step begins after a refused write.
        return StreamOptions(
            context=self.options.context,
            durability=durability,
            interrupt_before=self.options.interrupt_before,
            interrupt_after=self.options.interrupt_after,
            drain=self.attempt.control,
            report_step=self.attempt.reported_steps.take,
        )

    def translator(self) -> Translator:
        return Translator(self.options.stream_mode, self.options.subgraphs, self.attempt.emit)

    async def stream(self, graph: Graph, input: Any, config: Any) -> Summary | None:
        """Run the graph and emit its events. Gives the final state if the stream showed it."""
        translator = self.translator()
        self.attempt.listener.streamed = translator.questions
        parts = graph.stream(input, config, translator.asking(self.stream_options()))
        async with aclosing(parts):
            async for part in parts:
                if self.attempt.replies:
                    self.attempt.replies.take(part)
                translator.take(part)
                await self.attempt.keep_pace()
        return translator.final_state(graph)

    def tells_checkpoint_ids(self) -> bool:
        return not _MODES_WITH_CHECKPOINT_IDS.isdisjoint(self.options.stream_mode)

    async def _state_at_rest(self, graph: Graph, head: Any) -> StateSnapshot:
        state = await graph.state(head)
        unlisted = self.attempt.listener.raised.keys() - {each.id for each in state.interrupts}
        return await stored.with_jumps(graph.checkpointer, state) if unlisted else state

    async def _ask_again(self, graph: Graph, head: Any) -> None:
        one_step = replace(
            self.stream_options(), interrupt_after="*", durability="sync", modes=["checkpoints"]
        )
        async with aclosing(graph.stream(None, head, one_step)) as parts:
            async for _ in parts:
                pass

    def _batch_key(self) -> str | None:
        """Under which key checkpoint writes are batched, or None to write each one at once.

        A client that is told checkpoint ids may use them at once, so its run is not batched.
        """
        behind = self.options.durability == "async" and not self.tells_checkpoint_ids()
        return str(self.run.thread_id) if behind else None

    def _tracing(self) -> AbstractContextManager[Any]:
        wanted = self.options.langsmith_tracer
        return tracing_v2_enabled(**wanted) if wanted and tracing_is_enabled() else nullcontext()


def _attempt_metadata(run: Run) -> Json:
    """What a graph's metadata says about this attempt and the server that makes it."""
    url = settings.PUBLIC_URL or devservices.self_url() or run.private.get("api_url")
    return {
        "run_attempt": run.attempt,
        "langgraph_api_url": url,
        "langgraph_version": _LANGGRAPH_VERSION,
        "langgraph_host": "self-hosted",
    }
