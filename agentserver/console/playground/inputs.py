"""A graph's input as a form, for graphs that take something other than messages."""

from typing import Any

from django import forms
from django.http import QueryDict

from agentserver.api.errors import Invalid
from agentserver.console import display, formtext
from agentserver.encoding import Json

_MOST_FIELDS = 50
_WHOLE = "input"
_SCALARS = ("string", "integer", "number", "boolean")


class InputForm(forms.Form):
    """One field for each key of a JSON Schema. A field that is left empty is not sent.

    None is required, since a state's schema requires even the keys that the graph fills in.
    """

    def __init__(self, schema: Json, data: QueryDict | None = None) -> None:
        super().__init__(data, prefix="input", label_suffix="")
        keys = properties(schema)
        self.is_object = bool(keys)
        for name, shape in list((keys or {_WHOLE: schema}).items())[:_MOST_FIELDS]:
            shape = _resolved(shape, schema)
            self.fields[name] = field = _field(shape)
            field.required, field.label, field.help_text = False, name, _hint(shape)

    def value(self) -> Any:
        """The input that was filled in. An error names its field."""
        for name, errors in self.errors.items():
            raise Invalid(f"{name}: {errors[0]}")
        given = {
            name: value
            for name, value in self.cleaned_data.items()
            if self[name].data not in (None, "")
        }
        if not self.is_object and not given:
            raise Invalid("input: Fill it in first.")
        return given if self.is_object else given[_WHOLE]


class _TextField(forms.CharField):
    def clean(self, value: Any) -> str:
        return super().clean(value).replace("\r\n", "\n")


class _JsonField(forms.CharField):
    def clean(self, value: Any) -> Any:
        try:
            return formtext.parse_json_field("", value) if value else None
        except Invalid as error:
            raise forms.ValidationError(str(error.detail).removeprefix(": ")) from None


def form_for(schema: Json | None, data: QueryDict | None = None) -> InputForm | None:
    """The form for an input schema, or None if the graph takes messages, or may do."""
    return InputForm(schema, data) if schema and "messages" not in properties(schema) else None


def properties(schema: Json | None) -> Json:
    return _resolved(schema, schema).get("properties", {}) if schema else {}


def hints(schema: Json | None) -> list[tuple[str, str]]:
    """Each key of a schema, with what it takes."""
    return [
        (name, _hint(_resolved(each, schema or {}))) for name, each in properties(schema).items()
    ]


def _hint(shape: Json) -> str:
    """A value's type and description, on one line."""
    kind = shape.get("type") if shape.get("type") in _SCALARS else "JSON"
    return ", ".join(filter(None, (kind, shape.get("description"))))


def _resolved(shape: Any, root: Json) -> Json:
    """A schema without the `null` of an optional value, and with its reference followed."""
    if not isinstance(shape, dict):
        return {}
    kinds = [each for each in shape.get("anyOf", ()) if each != {"type": "null"}]
    if len(kinds) == 1:
        shape = {**kinds[0], **shape}
    return {**root.get("$defs", {}).get(shape.get("$ref", "").rpartition("/")[2], {}), **shape}


def _field(shape: Json) -> forms.Field:
    kind = shape.get("type")
    if choices := shape.get("enum") or (kind == "boolean" and [True, False]):
        listed = [(display.as_json(each, None), _label(each)) for each in choices]
        return _JsonField(widget=forms.Select(choices=[("", ""), *listed]))
    if kind in ("integer", "number"):
        # A browser's number field would send a slip as an empty value.
        number = forms.IntegerField if kind == "integer" else forms.FloatField
        return number(widget=forms.TextInput({"inputmode": "decimal"}))
    if kind == "string":
        return _TextField(strip=False, widget=forms.Textarea({"rows": 1}))
    return _JsonField(widget=forms.Textarea({"rows": 1, "class": "mono"}))


def _label(choice: Any) -> str:
    return choice if isinstance(choice, str) else display.as_json(choice, None)
