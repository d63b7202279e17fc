"""A thread's interrupts as forms: decisions on tool calls where the shape is known, else JSON."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django import forms
from django.http import QueryDict
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel
from rest_framework.exceptions import APIException

from agentserver.api import parsers
from agentserver.console import display
from agentserver.encoding import Json

_DECISIONS = {"approve": "Approve", "edit": "Edit", "reject": "Reject", "respond": "Answer"}


class ToolCall(BaseModel):
    name: str
    args: Json
    description: str = ""
    args_schema: Json | None = None


class _EitherCase(BaseModel):
    """LangChain.js writes the same keys in camel case."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)


class _Review(_EitherCase):
    action_name: str
    allowed_decisions: list[str]
    args_schema: Json | None = None


class _Batch(_EitherCase):
    """The interrupt value that `HumanInTheLoopMiddleware` sends by default."""

    action_requests: list[ToolCall] = Field(min_length=1)
    review_configs: list[_Review]


def _parsed(text: str) -> Any:
    try:
        return parsers.parse_json(text.encode())
    except APIException as error:
        raise forms.ValidationError(str(error.detail).removeprefix("body: ").capitalize()) from None


class DecisionForm(forms.Form):
    """A decision on one tool call: approve, edit, reject or respond."""

    arguments = forms.CharField(required=False, widget=forms.Textarea({"rows": 6}))
    message = forms.CharField(required=False, widget=forms.Textarea({"rows": 2}))
    drop_edit = forms.BooleanField(required=False)

    def __init__(self, data: Any, prefix: str, call: ToolCall, allowed: list[str]) -> None:
        super().__init__(data, prefix=prefix, initial={"arguments": display.as_json(call.args)})
        self.call = call
        choices = [(name, label) for name, label in _DECISIONS.items() if name in allowed]
        self.fields["decision"] = forms.ChoiceField(choices=choices, widget=forms.RadioSelect)

    def clean(self) -> Json:
        kind, message = self.cleaned_data.get("decision"), self.cleaned_data.get("message")
        self.answer: Json = {"type": kind}
        if kind == "edit":
            self.answer["edited_action"] = {"name": self.call.name, "args": self._arguments()}
        elif kind == "approve" and self.is_edited() and not self.cleaned_data["drop_edit"]:
            raise forms.ValidationError(
                "You changed the arguments, but Approve runs the call as it was. "
                "Choose Edit to run it with your changes."
            )
        elif kind == "respond" and not message:
            raise forms.ValidationError("Write the answer that stands in for the tool's result.")
        elif kind in ("respond", "reject") and message:
            self.answer["message"] = message
        return self.cleaned_data

    def is_edited(self) -> bool:
        typed, shown = self["arguments"].data, self.initial["arguments"]
        if not typed or typed.replace("\r\n", "\n") == shown:
            return False
        try:
            return _parsed(typed) != _parsed(shown)
        except forms.ValidationError:
            return True

    def _arguments(self) -> Json:
        if not isinstance(arguments := _parsed(self.cleaned_data.get("arguments", "")), dict):
            raise forms.ValidationError("The arguments must be a JSON object.")
        return arguments


class JsonForm(forms.Form):
    """A free JSON answer, for an interrupt of unknown shape."""

    text = forms.CharField(label="Answer as JSON", widget=forms.Textarea({"rows": 3}))

    def clean_text(self) -> str:
        self.answer = _parsed(self.cleaned_data["text"])
        return self.cleaned_data["text"]


@dataclass
class Question:
    """One interrupt, with the forms that answer it."""

    id: str
    value: Any
    schema: Json | None
    forms: list[Any]
    batched: bool = False

    @property
    def calls(self) -> list[ToolCall]:
        return [form.call for form in self.forms if isinstance(form, DecisionForm)]

    @property
    def answer(self) -> Any:
        answers = [form.answer for form in self.forms]
        if self.batched and "actionRequests" in self.value:
            answers = [{to_camel(key): value for key, value in each.items()} for each in answers]
        return {"decisions": answers} if self.batched else answers[0]

    @property
    def outline(self) -> str:
        """A summary of the answer for the audit trail, which keeps no content."""
        if not self.calls:
            return f"Answered interrupt {self.id}."
        return " ".join(f"{form.call.name}: {form.answer['type']}." for form in self.forms)

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else display.as_json(self.value, None)


def from_interrupts(interrupts: Json, data: QueryDict | None = None) -> list[Question]:
    """Make a question of each of a thread's interrupts, with forms bound to `data`.

    Field names carry the interrupt's id, so an answer fits no other question.
    """
    by_id = {each["id"]: each for of_task in interrupts.values() for each in of_task}
    return [_question(interrupt, data) for interrupt in by_id.values()]


def _question(interrupt: Json, data: QueryDict | None) -> Question:
    id_, value, schema = interrupt["id"], interrupt["value"], interrupt.get("response_schema")
    try:
        single = isinstance(value, dict) and value.get("type") == "tool_approval"
        calls = [(ToolCall(**value), list(_allowed_decisions(schema)))] if single else _batch(value)
    except ValidationError:
        calls = []
    if not calls or not all(_DECISIONS.keys() & allowed for _, allowed in calls):
        return Question(id_, value, schema, [JsonForm(data, prefix=id_)])
    decisions = [DecisionForm(data, f"{id_}-{at}", *call) for at, call in enumerate(calls)]
    return Question(id_, value, schema, decisions, batched=not single)


def _batch(value: Any) -> list[tuple[ToolCall, list[str]]]:
    batch = _Batch.model_validate(value)
    allowed = {review.action_name: review.allowed_decisions for review in batch.review_configs}
    schemas = {review.action_name: review.args_schema for review in batch.review_configs}
    for call in batch.action_requests:
        call.args_schema = schemas.get(call.name)
    return [(call, allowed.get(call.name, [])) for call in batch.action_requests]


def _allowed_decisions(schema: Any) -> Iterator[str]:
    """Read the allowed decisions from the schema, as the middleware's `per_call` mode needs."""
    match schema:
        case {"discriminator": {"mapping": dict(kinds)}}:
            yield from kinds
        case {"oneOf": list(choices)} | {"anyOf": list(choices)}:
            yield from (kind for choice in choices for kind in _allowed_decisions(choice))
        case {"properties": {"type": {"const": str(kind)}}}:
            yield kind
