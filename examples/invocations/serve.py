"""Serves a graph whose state has no messages: `python serve.py`, then

curl 'localhost:8088/invocations?agent_session_id=demo' -d '{"message": "three little words"}'
"""

import operator
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph

from agentserver import InvocationsHostServer, InvocationsOptions


class Tally(TypedDict):
    text: str
    words: Annotated[int, operator.add]


def count(state: Tally) -> dict[str, int]:
    return {"words": len(state["text"].split())}


class TallyHost(InvocationsHostServer):
    def build_input(self, message: str) -> dict[str, str]:
        return {"text": message}

    def parse_output(self, output: Tally) -> str:
        return f"{output['words']} words so far"


graph = StateGraph(Tally).add_node(count).add_edge(START, "count").compile()

if __name__ == "__main__":
    TallyHost(graph, options=InvocationsOptions(resilient_background=True)).run("127.0.0.1")
