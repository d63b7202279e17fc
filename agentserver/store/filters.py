"""A search's filter as query conditions. Its keys and values only ever travel as parameters."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

from django.db.models import BooleanField, Q
from django.db.models.expressions import RawSQL

from agentserver.encoding import Json, dumps, plain
from agentserver.store.errors import InvalidOperation

MOST_CONDITIONS = 200

_COMPARISONS = {"$gt": ">", "$gte": ">=", "$lt": "<", "$lte": "<="}
_FIELD = "coalesce(jsonb_path_query_first(value, %s::jsonpath, silent => true), 'null')"

Path = tuple[str, ...]


def matching(wanted: Mapping[str, Any] | None) -> Q:
    """The condition on an item's value that a search's `filter` stands for."""
    conditions = list(islice(_of_fields((), plain(wanted or {})), MOST_CONDITIONS + 1))
    if len(conditions) > MOST_CONDITIONS:
        raise InvalidOperation(f"filter: more than {MOST_CONDITIONS} conditions")
    return Q(*conditions)


def _of_fields(parent: Path, fields: Json) -> Iterator[Q]:
    for name, wanted in fields.items():
        path = (*parent, name)
        if not isinstance(wanted, dict):
            yield _equal(path, wanted)
        elif any(key.startswith("$") for key in wanted):
            yield from (_operator(path, *pair) for pair in wanted.items())
        else:
            if not _implies_object(wanted):
                yield _contains(path, {})
            yield from _of_fields(path, wanted)


def _implies_object(fields: Json) -> bool:
    """Whether these conditions prove their parent an object. Testing twice misleads the planner."""
    return any(not isinstance(wanted, dict | None) for wanted in fields.values())


def _operator(path: Path, operator: str, operand: Any) -> Q:
    if operator == "$eq":
        return _equal(path, operand)
    if operator == "$ne":
        return _sql(f"{_FIELD} <> %s::jsonb", _json_path(path), _text(operand))
    if operator not in _COMPARISONS:
        known = ", ".join(["$eq", "$ne", *_COMPARISONS])
        raise InvalidOperation(f"filter: unknown operator {operator!r}. Use one of {known}")
    if type(operand) not in (int, float, str):
        raise InvalidOperation(f"filter: {operator} takes a number or a string")
    test = f"{_json_path(path)} ? (@ {_COMPARISONS[operator]} {_text(operand)})"
    return _sql("value @? %s::jsonpath", test)


def _equal(path: Path, wanted: Any) -> Q:
    exactly = _sql(f"{_FIELD} = %s::jsonb", _json_path(path), _text(wanted))
    if wanted is None:
        return exactly  # A missing field counts as null, and no index holds what is missing.
    indexed = _contains(path, wanted)
    return indexed & exactly if isinstance(wanted, dict | list) else indexed


def _contains(path: Path, wanted: Any) -> Q:
    for name in reversed(path):
        wanted = {name: wanted}
    return Q(value__contains=wanted)


def _json_path(path: Path) -> str:
    return "strict $" + "".join(f".{_text(name)}" for name in path)


def _text(value: Any) -> str:
    return dumps(value).decode()


def _sql(condition: str, *parameters: str) -> Q:
    return Q(RawSQL(condition, parameters, output_field=BooleanField()))
