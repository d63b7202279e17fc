"""The worker's side of a run that streams on the event protocol."""

from contextlib import aclosing
from dataclasses import replace
from typing import Any

from agentserver import compat
from agentserver.graphs import Graph
from agentserver.protocols.events import errors, wire
from agentserver.protocols.events.translation import Translator as ProtocolTranslator
from agentserver.protocols.events.wire import Namespace, Topic
from runs import admission
from runs.execution import drivers
from runs.execution.attempt import Attempt
from threads.commands import is_map
from threads.snapshots import Summary

NAME = admission.EVENT_DRIVER


class EventDriver(drivers.Driver):
    """Executes a run, and logs its events in the protocol's form."""

    def __init__(self, attempt: Attempt) -> None:
        super().__init__(attempt)
        self.asked_in: dict[str, Namespace] = {}

    async def execute(self) -> Summary:
        errors.require_support()
        summary = await super().execute()
        if summary.has_next or summary.interrupts:
            self.attempt.log.emit(wire.PAUSED, b"null")
        for of_task in summary.interrupts.values():
            for interrupt in of_task:
                self._request_input(interrupt)
        return summary

    async def input(self, graph: Graph, head: Any) -> Any:
        if answered := await self._answered(graph, head):
            self.log(Topic("input", (), "input.answered"), {"interrupt_ids": answered})
        return await super().input(graph, head)

    async def stream(self, graph: Graph, input: Any, config: Any) -> None:
        translator = ProtocolTranslator(self.log, self.attempt.emit, self.asked_in)
        events = graph.stream(input, config, replace(self.stream_options(), format="protocol"))
        try:
            async with aclosing(events):
                async for event in events:
                    if self.attempt.replies:
                        self.attempt.replies.take(event)
                    translator.take(event)
                    await self.attempt.keep_pace()
        finally:
            translator.flush()

    def tells_checkpoint_ids(self) -> bool:
        return True

    def log(self, topic: Topic, data: Any, **more: Any) -> None:
        self.attempt.log.emit(topic.name(), wire.params(topic.namespace, data, **more))

    async def _answered(self, graph: Graph, head: Any) -> list[str]:
        """The ids of the interrupts that this run answers. A bare answer does not name them."""
        resume = (self.options.command or {}).get("resume")
        if resume is None:
            return []
        if is_map(resume):
            return list(resume)
        waiting = (await graph.state(head)).interrupts
        # LangGraph refuses a bare answer when several are waiting.
        return [waiting[0].id] if len(waiting) == 1 else []

    def _request_input(self, interrupt: Any) -> None:
        topic = Topic("input", self.asked_in.get(interrupt.id, ()), "input.requested")
        # The protocol says `payload`, and the Python SDK reads `value`.
        asked = {"payload": interrupt.value, "value": interrupt.value}
        if schema := compat.response_schema(interrupt):
            asked["response_schema"] = schema
        self.log(topic, {"interrupt_id": interrupt.id, **asked})


drivers.registry[NAME] = EventDriver
