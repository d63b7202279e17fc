"""Request and response bodies of the store routes."""

from typing import Any

from django.conf import settings
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from agentserver.api.serializers import Anything, Items, Object, Options, Paging, Text
from agentserver.store.config import LONGEST_TTL_MINUTES

MOST_LABELS = 100
MOST_FIELDS = 100


class Labels(Items):
    """A namespace, read as a tuple of labels."""

    def __init__(self, **options: Any) -> None:
        super().__init__(child=Text(), max_length=MOST_LABELS, **options)

    def to_internal_value(self, data: Any) -> Any:
        return tuple(super().to_internal_value(data))


@extend_schema_field(
    {"oneOf": [{"type": "boolean"}, {"type": "array", "items": {"type": "string"}}]}
)
class FieldsToEmbed(Anything):
    """A put's `index`: false, or the paths to embed. True means the configured ones."""

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, bool):
            return None if data else False
        if not isinstance(data, list) or not all(isinstance(path, str) for path in data):
            raise serializers.ValidationError("Must be false or a list of field paths.")
        if len(data) > MOST_FIELDS:
            raise serializers.ValidationError(f"Must have at most {MOST_FIELDS} paths.")
        return data


class StoreDelete(Options):
    namespace = Labels(default=())
    key = Text(allow_blank=True)


class StorePut(StoreDelete):
    namespace = Labels()
    value = Object()
    index = FieldsToEmbed(default=None)
    ttl = serializers.FloatField(
        required=False,
        allow_null=True,
        min_value=0,
        max_value=LONGEST_TTL_MINUTES,
        help_text="Minutes. Null never expires; left out, the configured default applies.",
    )


class StoreGet(Options):
    namespace = Text(default="", allow_blank=True, help_text="Labels joined by periods.")
    key = Text(allow_blank=True)
    refresh_ttl = serializers.BooleanField(default=None, allow_null=True)


class StoreSearch(Paging):
    namespace_prefix = Labels(default=())
    filter = Object(default=None)
    query = Text(default=None, allow_blank=True)
    refresh_ttl = serializers.BooleanField(default=None, allow_null=True)


class StoreListNamespaces(Paging):
    prefix = Labels(default=None)
    suffix = Labels(default=None)
    max_depth = serializers.IntegerField(default=None, min_value=1, max_value=2**31 - 1)
    limit = serializers.IntegerField(default=100, min_value=1, max_value=settings.MAX_PAGE_SIZE)


class StoreItem(serializers.Serializer):
    namespace = Labels()
    key = Text()
    value = Anything(help_text="An object, or any JSON value that a graph stored.")
    created_at = serializers.DateTimeField()
    updated_at = serializers.DateTimeField()


class ScoredItem(StoreItem):
    score = serializers.FloatField(allow_null=True)


class StoreItems(serializers.Serializer):
    items = ScoredItem(many=True)


class StoreNamespaces(serializers.Serializer):
    namespaces = serializers.ListField(child=Labels())
