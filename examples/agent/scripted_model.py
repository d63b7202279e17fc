"""A stand-in for a chat model that needs no key: it streams words and calls tools by rule."""

import json
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any, Self
from uuid import uuid4

from langchain_core.language_models import BaseChatModel
from langchain_core.language_models.chat_models import generate_from_stream
from langchain_core.messages import AIMessageChunk, BaseMessage, ToolMessage
from langchain_core.messages.tool import ToolCallChunk, tool_call_chunk
from langchain_core.outputs import ChatGenerationChunk, ChatResult

SECONDS_PER_WORD = 0.03
INTRODUCTION = (
    "I am a scripted model; set AGENT_MODEL to talk to a real one. "
    'Try "Where is order 42?" or "Refund order 42".'
)


class ScriptedModel(BaseChatModel):
    offered: list[str] = []

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Self:
        return self.model_copy(update={"offered": [tool.name for tool in tools]})

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        return generate_from_stream(self._stream(messages))

    def _stream(
        self, messages: list[BaseMessage], *args: Any, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        text, calls = _reply_to(messages[-1], self.offered)
        for word in re.findall(r"\S+\s*", text):
            time.sleep(SECONDS_PER_WORD)
            yield ChatGenerationChunk(message=AIMessageChunk(word))
        if calls:
            yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=calls))


def _reply_to(message: BaseMessage, offered: list[str]) -> tuple[str, list[ToolCallChunk]]:
    if isinstance(message, ToolMessage):
        opening = "That was not done." if message.status == "error" else "Done."
        return f"{opening} {message.text}", []
    if product := re.search(r"(\w+) in stock", message.text):
        if "check_stock" not in offered:
            return "I was given no check_stock tool. Attach one in the admin's tool registry.", []
        return _calling("check_stock", product=product[1])
    number = re.search(r"\b[0-9]{1,9}\b", message.text)
    if not number:
        return INTRODUCTION, []
    name = "refund_order" if "refund" in message.text.lower() else "look_up_order"
    return _calling(name, order_id=int(number[0]))


def _calling(name: str, **arguments: Any) -> tuple[str, list[ToolCallChunk]]:
    call = tool_call_chunk(name=name, args=json.dumps(arguments), id=f"call_{uuid4().hex}", index=0)
    return f"I am a scripted model, and my script says to call {name}.", [call]
