"""A shop's support agent. It looks orders up freely, but a person must approve each refund.

Set AGENT_MODEL to use a real model, as `provider:model`. Without it a scripted one answers.
"""

import os

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import tool
from registry_tools import RegistryTools
from scripted_model import ScriptedModel


@tool
def look_up_order(order_id: int) -> str:
    """Tell what an order holds and where it is."""
    return f"Order {order_id} is a teapot, delivered on Monday."


@tool
def refund_order(order_id: int) -> str:
    """Pay the price of an order back to the customer."""
    return f"Order {order_id} is refunded."


def check_stock(product: str) -> str:
    # Not a tool until staff define, approve and attach one of this name in the registry.
    return f"We have 3 of {product} in stock."


agent = create_agent(
    os.environ.get("AGENT_MODEL") or ScriptedModel(),
    tools=[look_up_order, refund_order],
    system_prompt="You are the support agent of a small shop. Be brief.",
    middleware=[
        HumanInTheLoopMiddleware(interrupt_on={"refund_order": True}),
        RegistryTools(check_stock),
    ],
)
