"""Which texts of a thread or a store item can be searched for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.contrib.postgres.expressions import ArraySubquery
from django.db.models import OuterRef

from agentserver.console import display, transcript
from agentserver.console.reading import try_read
from agentserver.console.search.models import ItemPassage, ThreadPassage
from agentserver.db import encryption
from agentserver.db.encryption import documents
from agentserver.store.models import StoreItem
from runs.models import Run
from threads import values
from threads.models import Thread

_LATEST_RUNS = 200

Texts = Iterator[tuple[UUID, list[str]]]


@dataclass(frozen=True)
class Source:
    """A kind of row that is indexed. Its rows must move their `updated_at` when they change."""

    rows: Any
    passages: Any
    texts: Callable[[list[UUID]], Texts]
    is_encrypted: Callable[[], bool] = lambda: False

    @property
    def table(self) -> str:
        return self.passages._meta.db_table


def leaves(value: Any) -> Iterator[str]:
    """The strings and whole numbers in a JSON value."""
    match value:
        case str() if value != documents.HIDDEN:
            yield value
        case int() if not isinstance(value, bool):
            yield str(value)
        case dict() | list():
            for each in value.values() if isinstance(value, dict) else value:
                yield from leaves(each)


def _of_threads(thread_ids: list[UUID]) -> Texts:
    runs = Run.objects.filter(thread=OuterRef("pk")).order_by("-created_at").values("metadata")
    threads = Thread.objects.filter(pk__in=thread_ids).values_list(
        *("pk", "paged_lists", "metadata", "config__configurable__user_id"),
        ArraySubquery(runs[:_LATEST_RUNS]),
    )
    about = {pk: (paged, labels) for pk, paged, *labels in threads}
    # Long states are read one at a time, to bound the memory. So is any that spoils its batch.
    short = try_read(_states, [pk for pk, (paged, _) in about.items() if not paged]).value or {}
    for pk, (_, labels) in about.items():
        state = short[pk] if pk in short else (try_read(_states, [pk]).value or {}).get(pk)
        # Runs repeat their thread's metadata. What the pages hide must not be found either.
        yield pk, [*_of_state(state), *dict.fromkeys(leaves(display.redacted(labels)))]


def _states(thread_ids: list[UUID]) -> dict[UUID, Any]:
    if encryption.enabled():
        return dict.fromkeys(thread_ids)
    threads = values.with_pages(Thread.objects.filter(pk__in=thread_ids).only(*values.FIELDS))
    return {thread.pk: values.whole(thread) for thread in threads}


def _of_state(state: Any) -> Iterator[str]:
    messages, others = transcript.split(state)
    for message in map(transcript.message, messages):
        yield from leaves(message.searchable)
    yield from leaves(others)


def _of_items(item_ids: list[UUID]) -> Texts:
    for at in range(0, len(item_ids), 20):  # Items may be large.
        items = StoreItem.objects.filter(pk__in=item_ids[at : at + 20])
        for pk, namespace, key, value in items.values_list("pk", "namespace", "key", "value"):
            yield pk, [*leaves(value), " ".join(namespace), key]


THREADS = Source(Thread.objects, ThreadPassage, _of_threads, encryption.enabled)
STORE = Source(StoreItem.objects, ItemPassage, _of_items)
