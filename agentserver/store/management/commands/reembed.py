"""`agentserver reembed`: embed the store's items again."""

from collections.abc import Iterator
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import transaction
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from agentserver.store import config, vectors
from agentserver.store.embedding import Embedder
from agentserver.store.errors import EmbeddingFailed
from agentserver.store.models import StoreItem, StoreItems

BATCH = 100


class Command(BaseCommand):
    help = "Embed the store's items again, after store.index was added or changed."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--missing", action="store_true", help="Only the items that have no vector."
        )

    def handle(self, *args: Any, missing: bool, **options: Any) -> None:
        section = config.current()
        if section.path or not section.index:
            raise CommandError("There is nothing to embed: this needs store.index, not store.path.")
        try:
            count = _embed_all(Embedder(section.index), missing)
        except EmbeddingFailed as error:
            raise CommandError(str(error)) from None
        self.stdout.write(f"Embedded {count} items.")


def _embed_all(embedder: Embedder, missing: bool) -> int:
    embedder.start(["test"]).result()  # The old vectors go only if new ones can be made.
    vectors.prepare(embedder.dims, replace=True)
    items = StoreItem.objects.live()
    if missing:
        items = vectors.without_vectors(items)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    count = 0
    with Progress(*columns, console=Console(stderr=True)) as progress:
        bar = progress.add_task("Embedding", total=items.count())
        for batch in _batches(items):
            count += _embed(embedder, batch)
            progress.advance(bar, len(batch))
    return count


def _batches(items: StoreItems) -> Iterator[list[StoreItem]]:
    rest = items = items.order_by("pk")
    while batch := list(rest[:BATCH]):
        yield batch
        rest = items.filter(pk__gt=batch[-1].pk)


def _embed(embedder: Embedder, batch: list[StoreItem]) -> int:
    texts = {item.pk: embedder.texts(item.value, item.embedded_fields) for item in batch}
    embedded = embedder.start([text for own in texts.values() for text in own]).result()
    as_read = {(item.pk, item.updated_at) for item in batch}
    with transaction.atomic():
        locked = StoreItem.objects.filter(pk__in=texts).order_by("pk").select_for_update()
        # An item that was put meanwhile has the vectors of its new value.
        unchanged = {pk: texts[pk] for pk, _ in as_read & {*locked.values_list("pk", "updated_at")}}
        vectors.replace(embedded.of(unchanged))
    return sum(map(bool, unchanged.values()))
