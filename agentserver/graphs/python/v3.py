"""Streaming LangGraph's v3 events. Import this only where `compat.v3_events` is available."""

import warnings
from collections.abc import AsyncGenerator
from typing import Any

from langgraph.stream import StreamChannel, StreamTransformer

from agentserver.encoding import Json

_TASKS = "agentserver.tasks"

# Operators cannot act on it: clients choose the protocol.
warnings.filterwarnings("ignore", r'`astream_events\(version="v3"\)` is deprecated')


class _EveryChannel(StreamTransformer):
    """Turns on the modes that v3 leaves off, and passes on the task events that it swallows."""

    required_stream_modes = ("updates", "custom", "checkpoints", "tasks", "tools")

    def init(self) -> Json:
        self._tasks: StreamChannel[Any] = StreamChannel(_TASKS)
        return {_TASKS: self._tasks}

    def process(self, event: Any) -> bool:
        if event["method"] == "tasks" and not self.scope:
            self._tasks.push(event["params"])
        return True


async def events(graph: Any, input: Any, config: Any, options: Json) -> AsyncGenerator[Any, None]:
    started = graph.astream_events(
        input, config, version="v3", transformers=[_EveryChannel], **options
    )
    async with await started as stream:
        async for event in stream:
            is_task = event["method"] == f"custom:{_TASKS}"
            yield {"method": "tasks", "params": event["params"]["data"]} if is_task else event
