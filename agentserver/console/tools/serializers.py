"""Validation of a tool's definition."""

from rest_framework import serializers

from agentserver.api.serializers import Items, Object, Options, Text
from agentserver.console.tools.models import Kind
from agentserver.encoding import Json, dumps

MOST_SCHEMA_BYTES = 64 * 1024


class ToolContent(Options):
    description = Text(max_length=4000)
    schema = Object()
    kind = serializers.ChoiceField(Kind.values)
    scopes = Items(child=Text(max_length=200), max_length=50)

    def validate_schema(self, schema: Json) -> Json:
        # Slow to import, and most processes never define a tool.
        from jsonschema import Draft202012Validator, FormatChecker, SchemaError

        if schema.get("type") != "object":
            raise serializers.ValidationError('Must have "type": "object".')
        if len(dumps(schema)) > MOST_SCHEMA_BYTES:
            raise serializers.ValidationError(f"Must be at most {MOST_SCHEMA_BYTES} bytes.")
        try:
            # Patterns are for the model's provider, whose dialect is not Python's.
            Draft202012Validator.check_schema(schema, format_checker=FormatChecker(formats=()))
        except SchemaError as error:
            raise serializers.ValidationError(f"{error.json_path}: {error.message}") from None
        except RecursionError:
            raise serializers.ValidationError("Is nested too deeply.") from None
        return schema


class NewTool(ToolContent):
    name = serializers.RegexField(
        r"\A[A-Za-z0-9_-]{1,64}\Z",
        error_messages={"invalid": "Use at most 64 letters, digits, hyphens and underscores."},
    )
