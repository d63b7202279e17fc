"""Checking an edit against a tool that is not the usual function with plain parameters."""

from langchain_core.tools import StructuredTool
from pydantic import BaseModel, field_validator

from agentserver.graphs.arguments import refused_by_schema, refused_by_tool

SCHEMA = {"type": "object", "properties": {"amount": {"type": "number"}}}


class Refund(BaseModel):
    amount: float

    @field_validator("amount")
    @classmethod
    def small(cls, amount):
        if amount > 100:
            raise ValueError("at most 100")
        return amount


def tool(schema):
    return StructuredTool(name="pay", description="Pay.", args_schema=schema, func=print)


def test_a_tool_refuses_what_its_validators_do_and_takes_what_it_would_convert():
    assert refused_by_tool(tool(Refund), {"amount": "5.50"}) == []
    assert refused_by_tool(tool(Refund), {"amount": 101}) == ["amount: Value error, at most 100"]


def test_a_json_schema_is_applied_unless_it_is_broken():
    problem = "amount: '5,50' is not of type 'number'"
    assert refused_by_tool(tool(SCHEMA), {"amount": "5,50"}) == [problem]
    assert refused_by_schema({"$ref": "#/nowhere"}, {"amount": "5,50"}) == []
