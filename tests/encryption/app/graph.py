"""Does what the first word of the last message says, and then repeats the message."""

import os
from pathlib import Path

from langgraph.config import get_store
from langgraph.graph import MessagesState, StateGraph
from langgraph.types import interrupt
from langgraph_sdk import get_client


async def reply(state, config):
    said, user = state["messages"][-1].content, config["configurable"]["langgraph_auth_user"]
    match said.split()[0]:
        case "fail":
            raise ValueError(said)
        case "ask":
            said = interrupt(said)
        case "remember":
            await get_store().aput((user["tenant"],), "by graph", {"said": said})
            await get_client().store.put_item([user["tenant"]], "by client", {"said": said})
        case "revoke":
            Path(os.environ["KEY_SERVICE"], user["tenant"]).unlink()
    return {"messages": [("ai", said)]}


graph = StateGraph(MessagesState).add_node(reply).set_entry_point("reply")
