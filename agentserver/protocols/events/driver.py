"""The worker's side of a run that was started by a command."""

from typing import Any

from langgraph.pregel import Pregel

from agentserver.core import compat
from agentserver.protocols.events import errors, wire
from agentserver.protocols.events.wire import Namespace, Topic
from runs.execution import drivers
from runs.execution.attempt import Attempt
from threads.snapshots import Summary

NAME = "event-protocol"


class EventDriver(drivers.Driver):
    def __init__(self, attempt: Attempt) -> None:
        super().__init__(attempt)
        self.asked_in: dict[str, Namespace] = {}

    async def execute(self) -> Summary:
        errors.require_support()
        if answers := (self.kwargs["command"] or {}).get("resume"):
            self.log(Topic("input", (), "input.answered"), {"interrupt_ids": list(answers)})
        summary = await super().execute()
        if summary.has_next or summary.interrupts:
            self.attempt.log.emit(wire.PAUSED, b"null")
        for of_task in summary.interrupts.values():
            for interrupt in of_task:
                self._request_input(interrupt)
        return summary

    async def stream(self, graph: Pregel, input: Any, config: Any) -> None:
        # Imported here, since it needs parts of LangGraph that some versions lack.
        from agentserver.protocols.events import v3

        translator = v3.Translator(self.log, self.attempt.emit, self.asked_in)
        try:
            async with await v3.events(graph, input, config, self.options(graph)) as events:
                async for event in events:
                    translator.take(event)
                    await self.attempt.keep_pace()
        finally:
            translator.flush()

    def tells_checkpoint_ids(self) -> bool:
        return True

    def log(self, topic: Topic, data: Any, **more: Any) -> None:
        self.attempt.log.emit(topic.name(), wire.params(topic.namespace, data, **more))

    def _request_input(self, interrupt: Any) -> None:
        topic = Topic("input", self.asked_in.get(interrupt.id, ()), "input.requested")
        # The protocol says `payload`, and the Python SDK reads `value`.
        asked = {"payload": interrupt.value, "value": interrupt.value}
        if schema := compat.response_schema(interrupt):
            asked["response_schema"] = schema
        self.log(topic, {"interrupt_id": interrupt.id, **asked})


drivers.registry[NAME] = EventDriver
