"""An agent that drafts an announcement, and publishes it once a human has approved."""

from langchain_core.language_models import GenericFakeChatModel
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt


class State(MessagesState):
    published: bool


def draft(state: State) -> dict:
    news = state["messages"][-1].content
    # A stand-in that needs no key. Any LangChain chat model can replace it.
    model = GenericFakeChatModel(messages=iter([f"Good news, everyone: {news}!"]))
    return {"messages": [model.invoke(state["messages"])]}


def review(state: State) -> dict:
    # The run ends here. An answer starts this node again, however much later that is.
    answer = interrupt(f"Publish this? {state['messages'][-1].content}")
    return {"published": answer == "yes"}


graph = StateGraph(State).add_sequence([draft, review]).add_edge(START, "draft").compile()
