"""The copy of a thread's state that reads and searches use, with no graph and no checkpoint.

Writing a growing state whole at each turn would cost the square of its size. So what is long or
large goes to `ValuePage` once (`threads.pages`), and the thread's row holds only the rest.
"""

from collections.abc import Iterator
from itertools import islice
from typing import Any
from uuid import UUID

import orjson
from django.contrib.postgres.expressions import ArraySubquery
from django.db.models import Exists, F, Func, OuterRef, Q, QuerySet, Subquery, TextField, Value
from django.db.models.fields.json import DataContains
from django.db.models.functions import Cast, Collate

from agentserver import db
from agentserver.api.errors import Invalid
from agentserver.db import encryption, prepared
from agentserver.db.fields import JsonField, MarkedJsonTextField
from agentserver.encoding import Json, dumps
from threads import pages
from threads.models import Thread, ValuePage
from threads.pages import Encoded, Page, Section

_OF_THREAD = ValuePage.objects.filter(thread=OuterRef("pk"))
# As lines, since PostgreSQL would take many times longer to escape them for an array.
_PAGES = Func(
    ArraySubquery(_OF_THREAD.order_by(Collate("key", "C"), "number").values("items")),
    Value("\n"),
    function="array_to_string",
    output_field=TextField(),
)
FIELDS = ("values", "paged_lists")

# The pages name their part of one binary parameter, which nothing need escape or parse.
_PUT = f"""
    INSERT INTO threads_valuepage (thread_id, key, number, digest, items)
    SELECT %(thread)s, key, number, digest, convert_from(substr(%(data)s::bytea, at, size), 'UTF8')
    FROM json_to_recordset(%(pages)s::json) AS given (
        key text, number integer, digest text, at integer, size integer
    ) WHERE {db.UNCHANGED}
    ON CONFLICT (thread_id, key, number) DO UPDATE
    SET digest = excluded.digest, items = excluded.items
"""


def store(thread: Thread, encoded: Encoded) -> None:
    """Write the pages that are new or changed, and set the rest on the locked thread."""
    disturbed, new = set(thread.paged_lists), {}
    for key, section in encoded.sections.items():
        kept = _kept(section, thread.paged_lists.get(key))
        if kept is not None:
            disturbed.discard(key)
        new.update({(key, page.number): page for page in section.pages[kept:]})
    if disturbed:
        stored, outdated = ValuePage.objects.filter(thread=thread, key__in=disturbed), []
        for row_id, key, number, digest in stored.values_list("id", "key", "number", "digest"):
            if not (page := new.get((key, number))):
                outdated.append(row_id)
            elif page.digest == digest:
                del new[key, number]
        stored.filter(id__in=outdated).delete()
    if new:
        _put(thread, new)
    thread.values = encoded.rest
    thread.paged_lists = {key: section.summary() for key, section in encoded.sections.items()}


def with_pages(threads: QuerySet[Thread]) -> QuerySet[Thread]:
    """Load the pages in the statement that reads the rows, so that the two agree."""
    return threads.annotate(pages=prepared.annotation(Thread, _PAGES))


def whole(thread: Thread, *, to_send: bool = False) -> Any:
    """The values of a thread that was loaded `with_pages`.

    With `to_send`, a long list is left as JSON, which is good only for encoding.
    """
    if not thread.paged_lists:
        return thread.values
    texts, values = map(encryption.unseal_json, vars(thread)["pages"].split("\n")), thread.values
    for key, (count, _, *rest) in sorted(thread.paged_lists.items()):
        own, depth = islice(texts, count), rest[0] if rest else 0
        if to_send and not depth:
            lists = [*own, *([dumps(values[key]).decode()] if values[key] else [])]
            joined = ",".join(text[1:-1] for text in lists)
            values = {**values, key: orjson.Fragment(f"[{joined}]")}
        else:
            values = pages.restore(values, key, depth, list(map(orjson.loads, own)))
    return values


def list_slice(thread_id: UUID, key: str, before: int | None, limit: int) -> tuple[list[Any], int]:
    """Up to `limit` items of a list in the values that come before an index, and its length."""
    threads = Thread.with_discarded.filter(pk=thread_id)
    while thread := threads.only(*FIELDS).first():
        if not isinstance(tail := isinstance(thread.values, dict) and thread.values.get(key), list):
            break
        summary = thread.paged_lists.get(key)
        of_key = ValuePage.objects.filter(thread=thread, key=key).order_by("number")
        paged, scale = _extent(summary, of_key) if summary else (0, 1)
        total = paged + len(tail)
        end = total if before is None else max(0, min(before, total))
        if (start := max(0, end - limit)) >= min(paged, end):
            return tail[max(start - paged, 0) : max(end - paged, 0)], total
        first = of_key.filter(number__lte=start // scale).reverse().values("number")[:1]
        needed = of_key.filter(number__gte=Subquery(first), number__lte=(end - 1) // scale)
        # No rows come if a run has changed the pages since the thread was read.
        unchanged = threads.filter(paged_lists__contains={key: summary})
        if found := list(needed.filter(Exists(unchanged)).values_list("number", "items")):
            items = [item for _, page in found for item in page] + tail
            return items[start - found[0][0] * scale :][: end - start], total
        if unchanged.exists():
            raise LookupError(f"Thread {thread_id} lacks the pages of {key!r}")
    return [], 0


def containing(wanted: Json) -> Q:
    """Containment as `jsonb` defines it, where each part of the values may be on any page."""
    if encryption.enabled():
        raise Invalid(
            "values: Cannot be searched, since LANGGRAPH_AES_KEY or encryption.path encrypts them."
        )
    found = Q()
    row = Func(
        F("values"), Value(MarkedJsonTextField.MARK), function="ltrim", output_field=TextField()
    )
    for key, value in wanted.items():
        for part in _conditions(value):
            if isinstance(part, list):
                on_a_page = _OF_THREAD.filter(_holds("items", part), key=key)
            else:
                inside = _OF_THREAD.filter(key__startswith=key + pages.INSIDE)
                on_a_page = inside.filter(_holds("items", {key: part}))
            found &= _holds(row, {key: part}) | Q(Exists(on_a_page))
    return found


def _kept(section: Section, summary: list[Any] | None) -> int | None:
    """How many pages are stored, if the section still begins with just those."""
    if summary is None:
        return 0
    count, digest, *rest = summary
    return count if rest and digest == section.digest(count) else None


def _put(thread: Thread, new: dict[tuple[str, int], Page]) -> None:
    rows, data = [], bytearray()
    for (key, number), page in new.items():
        text = encryption.seal_json(page.json).encode() if encryption.enabled() else page.json
        place = {"at": len(data) + 1, "size": len(text)}
        rows.append({"key": key, "number": number, "digest": page.digest, **place})
        data += text
    given = {"thread": thread.pk, "pages": orjson.dumps(rows).decode(), "data": data}
    db.write("threads_valuepage", _PUT, given)


def _extent(summary: list[Any], of_key: QuerySet[ValuePage]) -> tuple[int, int]:
    """How many items a list has on pages, and how many a step in the pages' numbers stands for."""
    count, _, *rest = summary
    if rest:
        return rest[1], 1
    each = len(of_key.values_list("items", flat=True).first() or [None])  # In 0.1.0, all alike.
    return count * each, each


def _conditions(wanted: Any) -> Iterator[Any]:
    """The smallest values that a value contains, all of them, just when it contains `wanted`."""
    if isinstance(wanted, dict) and wanted:
        yield from ({key: part} for key, value in wanted.items() for part in _conditions(value))
    elif isinstance(wanted, list) and wanted:
        yield from ([item] for item in wanted)
    else:
        yield wanted


def _holds(column: Any, wanted: Any) -> Q:
    """A containment test on a column that holds JSON as text."""
    return Q(DataContains(Cast(column, JsonField()), Value(wanted, JsonField())))
