"""Telling a `Recorder` what a Python graph does, through LangChain's callbacks."""

import asyncio
import concurrent.futures
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_core.outputs import LLMResult
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers.context import register_configure_hook
from langgraph.constants import START
from langgraph.errors import GraphBubbleUp, ParentCommand

from agentserver.encoding import Json
from runs.steps import replies
from runs.steps.models import StepKind, StepStatus
from runs.steps.recorder import LiveStep, Recorder
from runs.steps.writer import LONGEST_WAIT_SECONDS

# Unlike a config's `callbacks`, this reaches a call that is given none, and displaces no other.
_current: ContextVar[BaseCallbackHandler | None] = ContextVar("steps", default=None)


@contextmanager
def recording(recorder: Recorder) -> Iterator[None]:
    """Record the graph that runs inside the block."""
    outer = _current.set(_Handler(recorder))
    try:
        yield
    finally:
        _current.reset(outer)


def _then_waits(handle: Callable[..., bool]) -> Any:
    """Make a callback wait for the database if it returns True, without blocking an event loop."""

    def on_a_thread(self: "_Handler", *args: Any, **kwargs: Any) -> None:
        if handle(self, *args, **kwargs):
            concurrent.futures.wait([self.recorder.stored()], LONGEST_WAIT_SECONDS)

    async def on_a_loop(self: "_Handler", *args: Any, **kwargs: Any) -> None:
        if handle(self, *args, **kwargs):
            stored = asyncio.wrap_future(self.recorder.stored())
            await asyncio.wait([stored], timeout=LONGEST_WAIT_SECONDS)

    def bound(self: "_Handler") -> Any:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return on_a_thread.__get__(self)
        return on_a_loop.__get__(self)

    return property(bound)


@dataclass
class _ModelCall:
    step: LiveStep
    client: Any
    """Names the model's class."""
    counted: set[str] = field(default_factory=set)
    """The replies of other classes' calls that ended meanwhile. It may only be passing one on."""


class _Handler(BaseCallbackHandler):
    run_inline = ignore_retry = ignore_custom_event = True

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._within: dict[UUID | None, LiveStep | None] = {}
        """For each of LangChain's runs that is under way, the step that it is or is in."""
        self._nodes: dict[str, LiveStep] = {}
        self._namespaces: dict[UUID, str] = {}
        self._models: dict[UUID, _ModelCall] = {}

    # Nodes

    def on_chain_start(
        self, serialized: Any, inputs: Any, *, run_id: UUID, name: Any = None, **about: Any
    ) -> None:
        step, metadata = self._parent(about), about.get("metadata") or {}
        namespace = metadata.get("langgraph_checkpoint_ns", "")
        # Whatever runs inside a node inherits its metadata, and may share its name.
        is_node = namespace and name == metadata.get("langgraph_node") and name != START
        if is_node and namespace not in self._nodes:
            step = self._nodes[namespace] = self.recorder.start(StepKind.NODE, name, step)
            self._namespaces[run_id] = namespace
        self._within[run_id] = step

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **_: Any) -> None:
        if not (step := self._leave_chain(run_id)):
            return
        if step.was_refused and (refusal := self.recorder.refusal):
            # The node caught it. What it returned must not be stored, so that it can run again.
            self.recorder.end(step, StepStatus.ERROR, refusal)
            raise refusal
        self.recorder.end(step, StepStatus.SUCCESS)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if step := self._leave_chain(run_id):
            self.recorder.end(step, *_ending(error))

    def _leave_chain(self, run_id: UUID) -> LiveStep | None:
        self._within.pop(run_id, None)
        namespace = self._namespaces.pop(run_id, None)
        return self._nodes.pop(namespace, None) if namespace else None

    def _parent(self, about: Json) -> LiveStep | None:
        if step := self._within.get(about.get("parent_run_id")):
            return step
        return self._nodes.get((about.get("metadata") or {}).get("langgraph_checkpoint_ns", ""))

    # Tools

    @_then_waits
    def on_tool_start(self, serialized: Any, input_str: str, *, run_id: UUID, **about: Any) -> bool:
        name = (serialized or {}).get("name") or about.get("name") or "tool"
        place = _place_of_the_task(about.get("metadata") or {})
        self._within[run_id] = self.recorder.start(
            StepKind.TOOL,
            name,
            self._parent(about),
            tool_call_id=about.get("tool_call_id"),
            **place,
        )
        return True

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        if not (step := self._within.pop(run_id, None)):
            return
        failed = isinstance(output, ToolMessage) and output.status == "error"
        if isinstance(output, ToolMessage):  # Older versions name the call only here.
            step.details["tool_call_id"] = step.details["tool_call_id"] or output.tool_call_id
        self.recorder.end(step, StepStatus.ERROR if failed else StepStatus.SUCCESS)

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if step := self._within.pop(run_id, None):
            self.recorder.end(step, *_ending(error))

    # Models

    def on_chat_model_start(self, serialized: Any, messages: Any, **about: Any) -> None:
        self._start_model("chat", serialized or {}, about)

    def on_llm_start(self, serialized: Any, prompts: Any, **about: Any) -> None:
        self._start_model("text_completion", serialized or {}, about)

    def _start_model(self, operation: str, serialized: Json, about: Json) -> None:
        metadata = about.get("metadata") or {}
        name = metadata.get("ls_model_name") or about.get("name") or serialized.get("name")
        step = self._within[about["run_id"]] = self.recorder.start(
            StepKind.MODEL,
            str(name or "model"),
            self._parent(about),
            operation=operation,
            provider=str(metadata.get("ls_provider") or ""),
        )
        self._models[about["run_id"]] = _ModelCall(step, serialized.get("id"))

    def on_llm_new_token(self, token: Any, *, run_id: UUID, **_: Any) -> None:
        if (step := self._within.get(run_id)) and not step.first_token_at:
            self.recorder.first_token(step)

    def on_stream_event(self, event: Any, *, run_id: UUID, **_: Any) -> None:
        self.on_llm_new_token("", run_id=run_id)

    @_then_waits
    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> bool:
        return self._end_model(run_id, response, StepStatus.SUCCESS, None)

    @_then_waits
    def on_llm_error(
        self, error: BaseException, *, run_id: UUID, response: Any = None, **_: Any
    ) -> bool:
        return self._end_model(run_id, response, *_ending(error))

    def _end_model(
        self, run_id: UUID, response: LLMResult | None, status: str, error: BaseException | None
    ) -> bool:
        """Tells whether the call used tokens."""
        self._within.pop(run_id, None)
        if not (call := self._models.pop(run_id, None)):
            return False
        step, reply_id = call.step, replies.id_of(response)
        used = replies.usage_of(response, step.name, step.details["provider"])
        if reply_id in call.counted or (used and not used.is_measured and status != "success"):
            used = None
        for other in list(self._models.values()) if reply_id else ():
            if other.client != call.client:
                other.counted.add(reply_id)
        self.recorder.end(step, status, error, used)
        return bool(used and used.is_measured)


register_configure_hook(_current, inheritable=True, handle_class=_Handler)


def _ending(error: BaseException) -> tuple[str, BaseException | None]:
    """A step's status and error. LangGraph also raises to pause, and to hand over to a parent."""
    if isinstance(error, ParentCommand):
        return StepStatus.SUCCESS, None
    stops = GraphBubbleUp, asyncio.CancelledError, concurrent.futures.CancelledError, GeneratorExit
    return (StepStatus.INTERRUPTED, None) if isinstance(error, stops) else (StepStatus.ERROR, error)


def _place_of_the_task(metadata: Json) -> Json:
    """Where the checkpoints have the input and the writes of the task that is running."""
    namespace, _, task = metadata.get("langgraph_checkpoint_ns", "").rpartition("|")
    if not task:
        return {}
    configurable = (var_child_runnable_config.get() or {}).get("configurable", {})
    return {
        "namespace": namespace,
        "task_id": task.rpartition(":")[2],
        "checkpoint_id": (configurable.get("checkpoint_map") or {}).get(namespace),
    }
