"""Reads that stay quick on big tables, and that give a page whatever is stored."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import orjson
from django.core.exceptions import ValidationError
from django.db.models import Func, Model, QuerySet, TextField
from django.http import HttpRequest

from agentserver.api.errors import BadRequest
from agentserver.db import DATABASE_FAULTS
from agentserver.db.encryption import Undecryptable, unseal_json
from agentserver.encoding import storable

logger = logging.getLogger(__name__)

T = TypeVar("T")

PAGE_SIZE = 50


@dataclass
class Attempted(Generic[T]):
    value: T | None = None
    problem: str = ""


def attempt(read: Callable[..., T], *arguments: Any) -> Attempted[T]:
    """For a part of a page that needs the app's code or stored state, either of which may fail."""
    try:
        return Attempted(read(*arguments))
    except DATABASE_FAULTS:
        raise
    except Exception as error:
        logger.debug("A part of an admin page cannot be read", exc_info=error)
        return Attempted(problem=str(error) or type(error).__name__)


class Stored(Func):
    """A `JsonTextField` as it lies, for `decoded`: one bad row must not fail the whole query."""

    template = """CASE WHEN octet_length(%(expressions)s) > 2000000
        THEN '"(too large to show)"' ELSE %(expressions)s END"""
    output_field = TextField()


def decoded(stored: str | None) -> Any:
    try:
        return stored and orjson.loads(unseal_json(stored))
    except (Undecryptable, ValueError):
        return "(cannot be decoded)"


def capped_count(rows: QuerySet, most: int = 1000) -> str:
    count = rows.values("pk")[: most + 1].count()
    return f"{most:,}+" if count > most else f"{count:,}"


@dataclass
class Page:
    rows: list[Any]
    next_url: str | None
    first_url: str | None


def page_of(request: HttpRequest, rows: QuerySet, order: str, size: int = PAGE_SIZE) -> Page:
    """Pages by key, so the last page costs what the first does. `order` is as in `order_by`."""
    query = request.GET.copy()
    after = storable(query.pop("after", [""])[-1])
    first_url = f"?{query.urlencode()}" if after else None
    try:
        found = list(_following(rows, order, after)[: size + 1])
    except (ValidationError, ValueError):
        raise BadRequest("after: This is not a place in the list.") from None
    if len(found) <= size:
        return Page(found, None, first_url)
    query["after"] = _key(found[size - 1], order)
    return Page(found[:size], f"?{query.urlencode()}", first_url)


def batches(rows: QuerySet, order: str, size: int = 1000) -> Iterator[list[Any]]:
    """Each batch is a query of its own, and so may be made on another connection."""
    after = ""
    while batch := list(_following(rows, order, after)[:size]):
        yield batch
        after = _key(batch[-1], order)


def _key(row: Model, order: str) -> str:
    return f"{getattr(row, order.lstrip('-'))}|{row.pk}"


def _following(rows: QuerySet, order: str, after: str) -> QuerySet:
    name, falling = order.lstrip("-"), order.startswith("-")
    rows = rows.order_by(order, "-pk" if falling else "pk")
    if not after:
        return rows
    value, pk = after.split("|")
    onward, seen = ("lte", "gte") if falling else ("gte", "lte")
    return rows.filter(**{f"{name}__{onward}": value}).exclude(**{name: value, f"pk__{seen}": pk})
