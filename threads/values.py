"""The copy of a thread's state that reads and searches use, with no graph and no checkpoint.

Writing a growing message list whole at each turn would cost the square of its length. So the full
pages of a list go to `ValuePage` once, and the thread's row holds only the items after them.
"""

from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

import orjson
from django.contrib.postgres.expressions import ArraySubquery
from django.db.models import Exists, OuterRef, Q, QuerySet, TextField, Value
from django.db.models.fields.json import DataContains
from django.db.models.functions import Cast, Collate

from agentserver.api.errors import Invalid
from agentserver.db import encryption
from agentserver.db.fields import JsonField
from agentserver.encoding import Json, dumps
from threads.models import Thread, ValuePage

_PAGE_BYTES = 4096
_LEAST_ITEMS = 4

_OF_THREAD = ValuePage.objects.filter(thread=OuterRef("pk"))
_PAGES = ArraySubquery(
    _OF_THREAD.order_by(Collate("key", "C"), "number").values(text=Cast("items", TextField()))
)
FIELDS = ("values", "paged_lists")


@dataclass
class Encoded:
    """A state's values as JSON, which is worth making before the thread is locked."""

    rest: Any
    pages: dict[str, list[bytes]] = field(default_factory=dict)

    @classmethod
    def of(cls, values: Any) -> "Encoded":
        if not isinstance(values, dict):
            return cls(orjson.Fragment(dumps(values)))
        rest, pages = dict(values), {}
        for key, items in values.items():
            if isinstance(key, str) and isinstance(items, list) and len(items) > _LEAST_ITEMS:
                sample = len(dumps(items[:_LEAST_ITEMS]))
                size = max(_LEAST_ITEMS, _PAGE_BYTES * _LEAST_ITEMS // sample)
                if full := len(items) - len(items) % size:
                    pages[key] = [dumps(items[at : at + size]) for at in range(0, full, size)]
                    rest[key] = items[full:]
        return cls(orjson.Fragment(dumps(rest)), pages)


def store(thread: Thread, encoded: Encoded) -> None:
    """Write the pages that are new, and set the rest on the locked thread."""
    outdated, added = set(thread.paged_lists), []
    for key, pages in encoded.pages.items():
        kept, digest = thread.paged_lists.get(key, (0, ""))
        if digest == _digest(pages[:kept]):
            outdated.remove(key)
        else:
            kept = 0
        added += [
            ValuePage(thread=thread, key=key, number=number, items=orjson.Fragment(page))
            for number, page in enumerate(pages[kept:], kept)
        ]
    if outdated:
        ValuePage.objects.filter(thread=thread, key__in=outdated).delete()
    if added:
        ValuePage.objects.bulk_create(added, batch_size=1000)
    paged = {key: [len(pages), _digest(pages)] for key, pages in encoded.pages.items()}
    thread.values, thread.paged_lists = encoded.rest, paged


def with_pages(threads: QuerySet[Thread]) -> QuerySet[Thread]:
    """Load the pages in the statement that reads the rows, so that the two agree."""
    return threads.annotate(pages=_PAGES)


def whole(thread: Thread) -> Any:
    """The values of a thread that was loaded `with_pages`."""
    if not thread.paged_lists:
        return thread.values
    items_field: Any = ValuePage._meta.get_field("items")
    pages = iter(vars(thread)["pages"])
    values = dict(thread.values)
    for key, (count, _) in sorted(thread.paged_lists.items()):
        lists = [items_field.from_db_value(next(pages), None, None) for _ in range(count)]
        values[key] = [item for items in (*lists, values[key]) for item in items]
    return values


def list_slice(thread_id: UUID, key: str, before: int | None, limit: int) -> tuple[list[Any], int]:
    """Up to `limit` items of a list in the values that come before an index, and its length."""
    threads, of_key = Thread.with_discarded.filter(pk=thread_id), _OF_THREAD.filter(key=key)
    numbers = range(0)
    while True:  # The first read tells which pages to ask for. The second checks that they stand.
        pages = of_key.filter(Q(number=0) | Q(number__gte=numbers.start, number__lt=numbers.stop))
        texts = ArraySubquery(pages.order_by("number").values(text=Cast("items", TextField())))
        rest, paged, found = threads.values_list(*FIELDS, texts).first() or (None, {}, [])
        if not isinstance(tail := isinstance(rest, dict) and rest.get(key), list):
            return [], 0
        lists = [orjson.loads(encryption.unseal_json(text)) for text in found]
        count, size = (paged[key][0], len(lists[0])) if lists else (0, 1)
        total = count * size + len(tail)
        end = total if before is None else max(0, min(before, total))
        start = max(0, end - limit)
        needed = range(min(start // size, count), min(-(-end // size), count))
        if needed == numbers or not needed:
            items = [item for page in lists[len(lists) - len(needed) :] for item in page] + tail
            return items[start - needed.start * size :][: end - start], total
        numbers = needed


def containing(wanted: Json) -> Q:
    """Containment as `jsonb` defines it, where a list's items may be on any of its pages."""
    if encryption.enabled():
        raise Invalid("values: Cannot be searched, since LANGGRAPH_AES_KEY encrypts them.")
    found = Q()
    for key, value in wanted.items():
        if not (isinstance(value, list) and value):
            found &= _holds("values", {key: value})
            continue
        for item in value:
            on_a_page = Exists(_OF_THREAD.filter(_holds("items", [item]), key=key))
            found &= _holds("values", {key: [item]}) | Q(on_a_page)
    return found


def _holds(column: str, wanted: Any) -> Q:
    """A containment test on a column that holds JSON as text."""
    return Q(DataContains(Cast(column, JsonField()), Value(wanted, JsonField())))


def _digest(pages: list[bytes]) -> str:
    return encryption.digest(b"".join(pages))[:32]
