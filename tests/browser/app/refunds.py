"""Agents that ask for five refunds at once."""

from typing import Annotated

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import ToolRuntime, tool
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic import Field


class Generous(BaseChatModel):
    _llm_type = "generous"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *arguments, **options):
        turn = len(messages)
        calls = [
            {"name": "pay", "args": {"amount": n + 0.5}, "id": f"{turn}-{n}"} for n in range(5)
        ]
        calls.append({"name": "balance", "args": {}, "id": f"{turn}-balance"})
        is_done = isinstance(messages[-1], ToolMessage)
        reply = AIMessage("Paid.") if is_done else AIMessage("", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=reply)])


@tool
def pay(amount: Annotated[float, Field(gt=0)], runtime: ToolRuntime) -> str:
    """Pay an amount back."""
    return f"Paid {amount} in a {runtime.config['configurable'].get('tone', 'plain')} tone."


@tool
def balance() -> str:
    """Needs no approval."""
    return "Enough."


def agent(**options):
    approval = HumanInTheLoopMiddleware({"pay": True}, **options)
    return create_agent(Generous(), [pay, balance], middleware=[approval])


together = agent()
one_by_one = agent(interrupt_mode="per_call")
