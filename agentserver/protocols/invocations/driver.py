"""A turn in the worker: the message becomes the graph's input, and its state the result."""

import logging
from typing import Any

from langchain_core.messages import AIMessage
from langgraph.types import Command, Interrupt, StateSnapshot

from agentserver.encoding import Json
from agentserver.graphs import Graph, runconfig
from agentserver.protocols.invocations import hosts, interrupts, results
from agentserver.protocols.invocations.context import InvocationContext
from agentserver.protocols.invocations.hooks import last_ai_message
from runs.execution.attempt import Attempt
from runs.execution.drivers import Driver
from runs.execution.translation import Translator
from runs.execution.updates import RefusedUpdateError
from threads import state
from threads.models import ThreadStatus
from threads.snapshots import Summary

logger = logging.getLogger(__name__)

NAME = "invocations"
TOKEN = "token"


class _NothingToRun(Exception):
    """The turn has its result without running the graph."""

    def __init__(self, snapshot: StateSnapshot, result: Json) -> None:
        self.snapshot, self.result = snapshot, result


class InvocationDriver(Driver):
    """Executes a run as one turn of a session, through the host's hooks."""

    def __init__(self, attempt: Attempt) -> None:
        super().__init__(attempt)
        self.host = hosts.hooks_for(self.run.graph_id)
        self.context = InvocationContext(attempt)
        self.message = self.context.input["message"]
        self._before: StateSnapshot | None = None

    async def execute(self) -> Summary:
        try:
            summary = await super().execute()
        except _NothingToRun as skipped:
            # The run succeeds even if the turn fails, so that a paused thread stays `interrupted`.
            return results.TurnSummary(**vars(Summary.of(skipped.snapshot)), result=skipped.result)
        except RefusedUpdateError as error:
            logger.info("An answer was refused: %s", error)
            failure = results.failed("invalid_hitl_input", "The state does not accept the update.")
            return results.TurnSummary(**vars(Summary.of(await self._state())), result=failure)
        return results.TurnSummary(**vars(summary), result=await self._result(summary))

    def config(self) -> Any:
        ours = super().config()
        session_id = self.context.input["session_id"]
        theirs = self.host.build_task_runnable_config(session_id, self.context)
        chosen = runconfig.own_values(theirs.get("configurable", {}))
        ids = {name: ours["metadata"][name] for name in ("run_id", "thread_id")}
        return {
            **ours,
            **theirs,
            "run_id": ours["run_id"],
            "configurable": {**ours["configurable"], **chosen},
            "metadata": {**ours["metadata"], **theirs.get("metadata", {}), **ids},
        }

    async def input(self, graph: Graph, head: Any) -> Any:
        is_text = not isinstance(self.message, list)
        if is_text and self.run.attempt == 1 and self._thread_was(ThreadStatus.IDLE):
            return self._text_input()
        snapshot = await state.snapshot_of(graph, head)
        if (snapshot.metadata or {}).get("run_id") == str(self.run.pk):
            return None  # An earlier attempt stored the input.
        if self.run.attempt == 1:
            self._before = snapshot
        if not is_text:
            return self._answers(snapshot)
        given = self._text_input()
        if isinstance(given, Command):
            return given
        # A node that failed on its answer would fail on it again, so text must get past it.
        failed = self._thread_was(ThreadStatus.ERROR) or any(task.error for task in snapshot.tasks)
        if interrupts.pending(snapshot) and not failed:
            raise _repeat_interrupts(snapshot)
        return await self.with_tool_calls_closed(graph, head, given)

    def translator(self) -> Translator:
        modes = ["messages-tuple"] if self.context.input["stream"] else []
        return Translator(modes, subgraphs=False, emit=self._emit_token)

    def _emit_token(self, _: str, payload: Any) -> None:
        if isinstance(message := payload[0], AIMessage) and (text := str(message.text)):
            self.attempt.emit(TOKEN, {"token": text})

    def _thread_was(self, status: str) -> bool:
        return self.attempt.claim.thread_status == status

    def _text_input(self) -> Any:
        """The graph's input for text, after that of turns superseded before they began."""
        texts = [text for text in self.options.input["waiting"] if not isinstance(text, list)]
        inputs = [self.host.build_input(text) for text in (*texts, self.message)]
        if all(isinstance(each, dict) and type(each.get("messages")) is list for each in inputs):
            return {**inputs[-1], "messages": [m for each in inputs for m in each["messages"]]}
        return inputs[-1]

    def _answers(self, snapshot: StateSnapshot) -> Command:
        if self.run.before_command is not None:
            return self._answers_again(snapshot, self.run.before_command["waiting"])
        if not (pending := interrupts.pending(snapshot)):
            problem = "The message holds answers, but the session has no pending interrupt."
            raise _NothingToRun(snapshot, results.failed("invalid_hitl_input", problem))
        try:
            command = interrupts.command(self.message, pending)
        except interrupts.Rejected as error:
            failure = results.failed("interrupt_rejected", str(error))
            raise _NothingToRun(snapshot, failure) from None
        if command is None:
            raise _repeat_interrupts(snapshot)
        return command

    def _answers_again(self, snapshot: StateSnapshot, waiting: Json) -> Command:
        """The command for a later attempt. The planner drops answers that are stored already."""
        asked: list[Interrupt] = [each for each in snapshot.interrupts if each.id in waiting]
        return interrupts.command(self.message, asked, strict=False) or Command(resume={})

    async def _result(self, summary: Summary) -> Json:
        response = self.host.parse_output(summary.values)
        if not isinstance(response, str):
            raise TypeError(f"parse_output must return a string, not {type(response).__name__}")
        if not (summary.interrupts or summary.has_next):
            return results.completed(response, [])
        said = last_ai_message(summary.values)
        if said and response == said.text and said == await self._said_before():
            response = ""
        pending = interrupts.pending(await self._state())
        return results.completed(response, interrupts.output_items(pending))

    async def _said_before(self) -> AIMessage | None:
        if self._before is None and (checkpoint_id := self.attempt.claim.head_checkpoint_id):
            self._before = await self._state({"checkpoint_id": checkpoint_id})
        return last_ai_message(self._before.values) if self._before else None

    async def _state(self, checkpoint: Json | None = None) -> StateSnapshot:
        return await state.fetch(self.run.thread_id, self.run.config, self.run.user, checkpoint)


def _repeat_interrupts(snapshot: StateSnapshot) -> _NothingToRun:
    items = interrupts.output_items(interrupts.pending(snapshot))
    return _NothingToRun(snapshot, results.completed("", items))
