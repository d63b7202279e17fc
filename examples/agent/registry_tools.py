"""Offer the model the tools that staff attached to the assistant in the admin's registry.

The registry gives each tool's name, description and schema. The code is always the app's own.
"""

from collections.abc import Callable
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.tools import StructuredTool
from langgraph.config import get_config


class RegistryTools(AgentMiddleware):
    def __init__(self, *functions: Callable[..., Any]) -> None:
        self.functions = {function.__name__: function for function in functions}

    def attached(self) -> dict[str, StructuredTool]:
        return {
            definition["name"]: StructuredTool(
                name=definition["name"],
                description=definition["description"],
                args_schema=definition["schema"],
                func=self.functions[definition["name"]],
            )
            for definition in get_config()["configurable"].get("registry_tools", [])
            if definition["name"] in self.functions
        }

    async def awrap_model_call(self, request: Any, handler: Any) -> Any:
        return await handler(request.override(tools=[*request.tools, *self.attached().values()]))

    async def awrap_tool_call(self, request: Any, handler: Any) -> Any:
        tool = self.attached().get(request.tool_call["name"], request.tool)
        return await handler(request.override(tool=tool))
