"""Reading for admin pages: keyset paging, capped counts, and reads that may fail."""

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
TOO_LARGE = "(too large to show)"


@dataclass
class ReadResult(Generic[T]):
    """The value that was read, or the reason why it could not be."""

    value: T | None = None
    problem: str = ""


def try_read(read: Callable[..., T], *arguments: Any) -> ReadResult[T]:
    """Read one part of a page, and return a failure as text so that the rest is still shown."""
    try:
        return ReadResult(read(*arguments))
    except DATABASE_FAULTS:
        raise
    except Exception as error:
        logger.debug("A part of an admin page cannot be read", exc_info=error)
        return ReadResult(problem=str(error) or type(error).__name__)


class RawJson(Func):
    """Selects a `JsonTextField` undecoded, so that one bad row cannot fail the whole query."""

    template = f"""CASE WHEN octet_length(%(expressions)s) > 2000000
        THEN '"{TOO_LARGE}"' ELSE %(expressions)s END"""
    output_field = TextField()


def decode_raw(stored: str | None) -> Any:
    """Decode what `RawJson` selected, or return a note that it cannot be decoded."""
    try:
        return stored and orjson.loads(unseal_json(stored))
    except (Undecryptable, ValueError):
        return "(cannot be decoded)"


def capped_count(rows: QuerySet, most: int = 1000) -> str:
    """Count rows up to `most`, as text such as "12" or "1,000+"."""
    count = rows.values("pk")[: most + 1].count()
    return f"{most:,}+" if count > most else f"{count:,}"


@dataclass
class Page:
    rows: list[Any]
    next_url: str | None
    first_url: str | None


def page_of(request: HttpRequest, rows: QuerySet, order: str, size: int = PAGE_SIZE) -> Page:
    """The page of rows that the request asks for. `order` is as in `order_by`.

    It pages by key, so the last page costs what the first does.
    """
    query = request.GET.copy()
    after = storable(query.pop("after", [""])[-1])
    first_url = f"?{query.urlencode()}" if after else None
    try:
        found = list(_rows_after(rows, order, after)[: size + 1])
    except (ValidationError, ValueError):
        raise BadRequest("after: This is not a place in the list.") from None
    if len(found) <= size:
        return Page(found, None, first_url)
    query["after"] = _key(found[size - 1], order)
    return Page(found[:size], f"?{query.urlencode()}", first_url)


def batches(rows: QuerySet, order: str, size: int = 1000) -> Iterator[list[Any]]:
    """Yield all rows in batches. Each is its own query, and so may use another connection."""
    after = ""
    while batch := list(_rows_after(rows, order, after)[:size]):
        yield batch
        after = _key(batch[-1], order)


def _key(row: Model, order: str) -> str:
    return f"{getattr(row, order.lstrip('-'))}|{row.pk}"


def _rows_after(rows: QuerySet, order: str, after: str) -> QuerySet:
    name, falling = order.lstrip("-"), order.startswith("-")
    rows = rows.order_by(order, "-pk" if falling else "pk")
    if not after:
        return rows
    value, pk = after.split("|")
    onward, seen = ("lte", "gte") if falling else ("gte", "lte")
    return rows.filter(**{f"{name}__{onward}": value}).exclude(**{name: value, f"pk__{seen}": pk})
