"""Books a train: streams an offer, waits for a yes or no, and shows the ticket as a component."""

import asyncio
import re
from collections.abc import AsyncIterator
from typing import Annotated, Any

from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.ui import AnyUIMessage, push_ui_message, ui_message_reducer
from langgraph.types import interrupt


class State(MessagesState):
    ui: Annotated[list[AnyUIMessage], ui_message_reducer]
    destination: str


class ScriptedModel(FakeListChatModel):
    """Needs no key, and is slow enough that you can reload the page while it speaks."""

    async def _astream(self, *args: Any, **kwargs: Any) -> AsyncIterator[ChatGenerationChunk]:
        for word in re.findall(r"\S+\s*", self.responses[0]):
            await pause_before(word)
            yield ChatGenerationChunk(message=AIMessageChunk(word))


async def pause_before(word: str) -> None:
    await asyncio.sleep(0.3)


async def offer(state: State) -> dict[str, Any]:
    destination = state["messages"][-1].text
    script = f"The next train to {destination} leaves at 9:15, and a window seat is free."
    reply = await ScriptedModel(responses=[script]).ainvoke(state["messages"])
    return {"messages": [reply], "destination": destination}


def book(state: State) -> dict[str, Any]:
    if interrupt("Book this seat?") != "yes":
        return {"messages": [AIMessage("Nothing was booked.")]}
    reply = AIMessage("Here is your ticket.", id=f"ticket-{len(state['messages'])}")
    push_ui_message("ticket", {"destination": state["destination"], "seat": 42}, message=reply)
    return {"messages": [reply]}


graph = StateGraph(State).add_sequence([offer, book]).add_edge(START, "offer").compile()
