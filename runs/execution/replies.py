"""The text that an attempt has streamed to its client, noted for a run that keeps it if stopped."""

from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any

from langchain_core.messages import AIMessage
from langgraph.constants import TAG_HIDDEN, TAG_NOSTREAM
from pydantic import Field

from agentserver import project
from agentserver.encoding import Json
from runs.models import Run
from runs.options import KEEP_STOPPED_ANSWER


class RunsSection(project.StrictSection):
    keep_stopped_answer: Annotated[bool, Field(strict=True)] = False


@cache
def config() -> RunsSection:
    return project.current().section("runs", RunsSection)


def are_kept(run: Run) -> bool:
    """Whether a run keeps a stopped answer: as it says, or its assistant, or else the config."""
    for wish in (
        run.kwargs.get(KEEP_STOPPED_ANSWER),
        run.config["configurable"].get(KEEP_STOPPED_ANSWER),
    ):
        if isinstance(wish, bool):
            return wish
    return config().keep_stopped_answer


@dataclass
class Reply:
    message_id: str
    task_id: str
    """The task of the root graph in which it was made, however deep inside."""
    pieces: list[str] = field(default_factory=list)


class Replies:
    """Takes what a graph streams, in each of the formats of `StreamOptions`."""

    def __init__(self, config: Any, subgraphs: bool) -> None:
        self.config, self._subgraphs = config, subgraphs
        self._replies: dict[str, Reply] = {}

    def with_text(self) -> list[Reply]:
        return [each for each in self._replies.values() if any(map(str.strip, each.pieces))]

    def take(self, item: Any) -> None:
        match item:
            case ("messages", (message, metadata)):
                self._take_message((), message, metadata)
            case (namespace, "messages", (message, metadata)) if self._subgraphs or not namespace:
                self._take_message(namespace, message, metadata)
            case {"event": "on_chat_model_stream", "data": {"chunk": chunk}}:
                if not {TAG_HIDDEN, TAG_NOSTREAM} & {*item.get("tags", ())}:
                    self._take_message((), chunk, item["metadata"])
            case {"method": "messages", "params": {"namespace": namespace, "data": data}}:
                self._take_protocol_event(namespace, *data)

    def _take_message(self, namespace: Any, message: Any, metadata: Json) -> None:
        match message:
            case {"type": "ai" | "AIMessageChunk", "content": content}:  # From a RemoteGraph.
                message = AIMessage(content, id=message.get("id"))
        if isinstance(message, AIMessage) and message.id and (text := str(message.text)):
            self._reply(message.id, message.id, namespace, metadata).pieces.append(text)

    def _take_protocol_event(self, namespace: Any, event: Any, metadata: Json) -> None:
        call = str(metadata.get("run_id", ""))
        match event:
            case {"event": "message-start"}:
                message_id = event.get("id") or event.get("message_id") or call
                self._reply(call, message_id, namespace, metadata)
            case {"delta": {"type": "text-delta", "text": str(text)}} if call in self._replies:
                self._replies[call].pieces.append(text)
            case AIMessage():
                self._take_message(namespace, event, metadata)

    def _reply(self, key: str, message_id: str, namespace: Any, metadata: Json) -> Reply:
        if key not in self._replies:
            path = namespace or metadata.get("langgraph_checkpoint_ns", "").split("|")
            self._replies[key] = Reply(message_id, path[0].rpartition(":")[2])
        return self._replies[key]
