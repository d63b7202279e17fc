"""Watching what an attempt stores, to learn of its questions and to keep an answer from loss."""

import time
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, Self

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME

from agentserver.encoding import Json
from agentserver.graphs import stored
from runs.execution.refusals import MissingNodeError
from threads.checkpoints.api import Listener
from threads.questions import Asking


class _Answers(dict[str, Any]):
    """Answers by interrupt id. LangGraph reads one only when it finds the task that asked."""

    def __init__(self, answers: Json) -> None:
        super().__init__(answers)
        self.taken: set[str] = set()

    def __getitem__(self, interrupt_id: str) -> Any:
        self.taken.add(interrupt_id)
        return super().__getitem__(interrupt_id)

    def __deepcopy__(self, memo: Any) -> Self:
        return self


class AttemptListener(Listener):
    def __init__(self, claimed_at: datetime, began: float) -> None:
        self._claimed_at, self._began = claimed_at, began
        self.wrote = False
        self.raised: dict[str, Asking] = {}
        self.streamed: dict[str, float] = {}
        """When each interrupt was streamed. With durability "exit", it is stored much later."""
        self._answers = _Answers({})
        self._callers: list[tuple[str, str, CheckpointTuple, str]] = []
        """An interrupt's id and node, then the checkpoint and task that call its subgraph."""
        self._entered: set[str] = set()
        """The namespaces whose checkpoints the graph has read."""
        self._lost: MissingNodeError | None = None

    @property
    def guards_answers(self) -> bool:
        return bool(self._callers)

    def guard(self, answers: Json, heads: list[CheckpointTuple]) -> Json:
        """Let no caller of a subgraph go on unless the subgraph has taken its answer.

        A subgraph that a function or tool calls cannot be inspected beforehand. If it has lost the
        node that asked, LangGraph treats it as finished.
        """
        places = [
            (interrupt.id, head, task_id)
            for head in heads
            for task_id, interrupt in stored.interrupts(head)
            if interrupt.id in answers
        ]
        for id_, inner, inner_task in places:
            if node := stored.asking_node(inner, inner_task, id_):
                self._callers += [
                    (id_, node, outer, task_id)
                    for other, outer, task_id in places
                    if other == id_ and outer is not inner
                ]
        self._answers, self._entered = _Answers(answers), set()
        return self._answers if self._callers else answers

    def before_read(self, namespace: str) -> None:
        self._entered.add(namespace)

    def before_checkpoint(self, config: Any, checkpoint_id: str) -> None:
        namespace = config["configurable"].get("checkpoint_ns", "")
        for interrupt_id, node, outer, caller in self._callers:
            if namespace == stored.namespace(outer) and checkpoint_id != outer.checkpoint["id"]:
                self._require_taken(interrupt_id, node, caller)
        self._note_write()

    def before_writes(self, config: Any, task_id: str, writes: Sequence[tuple[str, Any]]) -> None:
        own = {channel: value for channel, value in writes if channel in (ERROR, INTERRUPT, RESUME)}
        for interrupt_id, node, _, caller in self._callers:
            if task_id == caller and ERROR not in own:
                self._require_taken(interrupt_id, node, caller)
        self._note_write()
        raised = own.get(INTERRUPT, ())
        for interrupt in raised if isinstance(raised, Sequence) else [raised]:
            asking, count = self.raised.get(interrupt.id), len(own.get(RESUME) or ())
            if asking is None or asking.earlier_answers.get(task_id, count) != count:
                asked_at = self.streamed.get(interrupt.id, time.monotonic())
                not_before = self._claimed_at + timedelta(seconds=asked_at - self._began)
                asking = self.raised[interrupt.id] = Asking(asked_at, not_before)
            asking.earlier_answers[task_id] = count

    def _require_taken(self, interrupt_id: str, node: str, caller: str) -> None:
        if not any(caller in namespace for namespace in self._entered.copy()):
            self._answers.taken.add(interrupt_id)  # The caller chose not to call its subgraph.
        if interrupt_id not in self._answers.taken:
            self._lost = MissingNodeError([node])

    def _note_write(self) -> None:
        if self._lost:
            raise self._lost
        self.wrote = True
