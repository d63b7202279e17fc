"""Strict serializer fields, and the two ways in which views apply a serializer."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any
from uuid import UUID

from django.conf import settings
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.fields import empty

from agentserver.encoding import Json, storable

MOST_ITEMS = 1000


class Options(serializers.Serializer):
    """A request body or query. Unknown fields are ignored, and null means "not given"."""

    def to_internal_value(self, data: Any) -> Any:
        if type(data) is dict:
            data = {
                name: value
                for name, value in data.items()
                if name in self.fields and (value is not None or self.fields[name].allow_null)
            }
        return super().to_internal_value(data)


class Text(serializers.CharField):
    """A string, neither trimmed nor converted from another type."""

    def __init__(self, **options: Any) -> None:
        super().__init__(trim_whitespace=False, **options)

    def to_internal_value(self, data: Any) -> str:
        if not isinstance(data, str):
            self.fail("invalid")
        return storable(data)


class Id(serializers.UUIDField):
    """A UUID. Unlike DRF's field, it refuses integers."""

    def to_internal_value(self, data: Any) -> UUID:
        if not isinstance(data, str | UUID):
            self.fail("invalid", value=data)
        return super().to_internal_value(data)


@extend_schema_field(OpenApiTypes.ANY)
class Anything(serializers.Field):
    """Any JSON value."""

    def to_internal_value(self, data: Any) -> Any:
        return data

    def to_representation(self, value: Any) -> Any:
        return value


@extend_schema_field(OpenApiTypes.OBJECT)
class Object(Anything):
    """A JSON object with any content."""

    def to_internal_value(self, data: Any) -> Json:
        if not isinstance(data, dict):
            raise serializers.ValidationError("Must be an object.")
        return data


class Items(serializers.ListField):
    """A list that is refused quickly: by its length first, and then at its first bad item."""

    def __init__(self, *, max_length: int = MOST_ITEMS, **options: Any) -> None:
        super().__init__(max_length=max_length, **options)

    def run_child_validation(self, data: Any) -> list[Any]:
        if self.max_length and len(data) > self.max_length:
            self.fail("max_length", max_length=self.max_length)
        return [_checked(self.child, index, item) for index, item in enumerate(data)]


class Entries(serializers.DictField):
    """An object with keys of the client's choosing, refused as quickly as `Items`."""

    def run_child_validation(self, data: Any) -> Json:
        if len(data) > MOST_ITEMS:
            raise serializers.ValidationError(f"Must have at most {MOST_ITEMS} keys.")
        return {key: _checked(self.child, key, item) for key, item in data.items()}


def _checked(field: serializers.Field, key: Any, item: Any) -> Any:
    try:
        return field.run_validation(item)
    except serializers.ValidationError as error:
        raise serializers.ValidationError({key: error.detail}) from None


class Names(Items):
    """One name or several. A query may repeat the parameter, or use commas or a JSON list."""

    def __init__(self, choices: Sequence[str] | None = None, **options: Any) -> None:
        child = serializers.ChoiceField(choices) if choices else Text()
        super().__init__(child=child, **options)

    def get_value(self, dictionary: Any) -> Any:
        if not hasattr(dictionary, "getlist"):
            return super().get_value(dictionary)
        parts = ",".join(dictionary.getlist(self.field_name)).split(",")
        return [name for part in parts if (name := part.strip('[]" '))] or empty

    def to_internal_value(self, data: Any) -> list[str]:
        return super().to_internal_value([data] if isinstance(data, str) else data)


class Paging(Options):
    limit = serializers.IntegerField(default=10, min_value=1, max_value=settings.MAX_PAGE_SIZE)
    offset = serializers.IntegerField(default=0, min_value=0, max_value=2**31)


class Sorting(Paging):
    sort_order = serializers.ChoiceField(["asc", "desc"], default="desc")


@lru_cache(maxsize=1024)
def _shared(
    shape: type[serializers.Serializer], select: frozenset[str] = frozenset()
) -> serializers.Serializer:
    """Build a serializer once for all requests, since building costs more than using it."""
    instance = shape()
    for name in list(instance.fields):
        if select and name not in select:
            del instance.fields[name]
    return instance


def validated(shape: type[serializers.Serializer], data: Any) -> Json:
    """Check a request's data with a serializer, which must keep no state."""
    return _shared(shape).run_validation(data)


def represented(
    shape: type[serializers.Serializer], row: Any, select: Iterable[str] | None = None
) -> Json:
    """A row as a serializer shows it, with all its fields or only those in `select`."""
    return _shared(shape, frozenset(select or ())).to_representation(row)
