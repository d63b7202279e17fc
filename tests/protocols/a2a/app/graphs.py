import asyncio

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt


class Chat(MessagesState):
    mood: str


async def _reply(state: Chat):
    text = state["messages"][-1].text
    if text == "sleep":
        await asyncio.sleep(600)
    if text == "ask":
        text = interrupt("what?")
    model = GenericFakeChatModel(messages=iter([f"{state.get('mood', 'echo')}: {text}"]))
    return {"messages": [await model.ainvoke("")]}


def _asks(name):
    return lambda state: {"messages": [AIMessage(interrupt(name))]}


_builder = StateGraph(Chat).add_node("reply", _reply).add_edge(START, "reply")
chat = _builder.compile()
paused = _builder.compile(interrupt_before=["reply"])
pair = StateGraph(Chat)
for _name in ("left", "right"):
    pair.add_node(_name, _asks(_name)).add_edge(START, _name)
