"""The copy of a thread's state that reads and searches use, with no graph and no checkpoint.

Writing a growing message list whole at each turn would cost the square of its length. So the full
pages of a list go to `ValuePage` once, and the thread's row holds only the items after them.
"""

from dataclasses import dataclass, field
from typing import Any

import orjson
from django.db.models import BooleanField, Q
from django.db.models.expressions import RawSQL

from agentserver.core import encryption
from agentserver.core.changes import Changes
from agentserver.core.encoding import Json, dumps
from agentserver.core.errors import Invalid
from threads.models import Thread, ValuePage

_PAGE_BYTES = 4096
_LEAST_ITEMS = 4

# For the statement that reads the thread's row, so that the two agree.
PAGES_SQL = """(
    SELECT string_agg(items, E'\\n' ORDER BY key COLLATE "C", number)
    FROM threads_valuepage WHERE thread_id = threads_thread.thread_id
)"""
FIELDS = ("values", "paged_lists")

_HOLDS = "threads_thread.values::jsonb @> %s::jsonb"
_PAGE_HOLDS = """EXISTS (
    SELECT FROM threads_valuepage
    WHERE thread_id = threads_thread.thread_id AND key = %s AND items::jsonb @> %s::jsonb
)"""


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


def store(changes: Changes, thread: Thread, encoded: Encoded) -> None:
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
    changes.update(thread, values=encoded.rest, paged_lists=paged)


def whole(thread: Thread) -> Any:
    """The values of a thread that was loaded with `PAGES_SQL` as its `pages`."""
    if not thread.paged_lists:
        return thread.values
    items_field: Any = ValuePage._meta.get_field("items")
    pages = iter(vars(thread)["pages"].split("\n"))
    values = dict(thread.values)
    for key, (count, _) in sorted(thread.paged_lists.items()):
        lists = [items_field.from_db_value(next(pages), None, None) for _ in range(count)]
        values[key] = [item for items in (*lists, values[key]) for item in items]
    return values


def containing(wanted: Json) -> Q:
    """Containment as `jsonb` defines it, where a list's items may be on any of its pages."""
    if encryption.enabled():
        raise Invalid("values: Cannot be searched, since LANGGRAPH_AES_KEY encrypts them.")
    found = Q()
    for key, value in wanted.items():
        if not (isinstance(value, list) and value):
            found &= _condition(_HOLDS, _text({key: value}))
            continue
        for item in value:
            in_row = _condition(_HOLDS, _text({key: [item]}))
            found &= in_row | _condition(_PAGE_HOLDS, key, _text([item]))
    return found


def _condition(sql: str, *parameters: str) -> Q:
    return Q(RawSQL(sql, parameters, output_field=BooleanField()))


def _text(value: Any) -> str:
    return dumps(value).decode()


def _digest(pages: list[bytes]) -> str:
    return encryption.digest(b"".join(pages))[:32]
