import json
from collections import namedtuple
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from pydantic import BaseModel, SecretStr

from agentserver.encoding import dumps, loads, storable

text = st.text(st.sampled_from(["\\", "u", "0", "\0", "\ud800", '"', "é"]), max_size=12)


@settings(derandomize=True, database=None, deadline=None)
@given(text, text)
def test_only_nul_and_lone_surrogates_change(key, value):
    assert json.loads(dumps({key: [value]})) == {storable(key): [storable(value)]}


@settings(derandomize=True, database=None, deadline=None)
@given(text.filter(lambda each: "\ud800" not in each))
def test_parsing_follows_the_same_rule(value):
    assert loads(json.dumps(value).encode()) == storable(value)


class Login(BaseModel):
    password: SecretStr


class Unhelpful:
    def model_dump(self):
        raise RuntimeError


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (2**80, str(2**80)),
        (Decimal("1e999"), "1E+999"),
        ({"a": 1}.values(), [1]),
        ({(1, 2): True, 3: None}, {"[1,2]": True, "3": None}),
        ({1}, [1]),
        (namedtuple("Pair", "a b")(1, 2), {"a": 1, "b": 2}),
        (KeyError("k"), {"error": "KeyError", "message": "'k'"}),
        (Login(password="hidden"), {"password": "**********"}),
        ([Unhelpful(), float("nan"), 1], [None, None, 1]),
    ],
)
def test_what_json_lacks_still_has_a_form(value, expected):
    assert json.loads(dumps(value)) == expected


def test_a_field_typed_as_a_base_class_keeps_what_its_subclass_adds():
    class Chat(BaseModel):
        messages: list[BaseMessage]

    chat = Chat(messages=[ToolMessage("ok", tool_call_id="c1")])
    assert json.loads(dumps(chat))["messages"][0]["tool_call_id"] == "c1"


@pytest.mark.parametrize(
    "kind", [AIMessage, AIMessageChunk, HumanMessage, SystemMessage, ToolMessage]
)
def test_a_message_is_encoded_as_its_class_dumps_it(kind):
    calls = [{"name": "f", "args": {"pair": (1, 2)}, "id": "c"}]
    inner = {"inner": HumanMessage("within"), "set": {1}}
    blocks = [{"type": "text", "text": "hi"}]
    message = kind(blocks, tool_calls=calls, tool_call_id="c", additional_kwargs=inner, odd=b"x")

    assert dumps(message) == dumps(message.model_dump(warnings=False, serialize_as_any=True))


def test_a_cycle_is_cut():
    loop = {"name": "a"}
    loop["self"] = loop
    assert json.loads(dumps(loop)) == {"name": "a", "self": None}
