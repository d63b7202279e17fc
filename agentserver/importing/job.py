"""One import, from its first row to its report."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from itertools import islice
from typing import Any, TypeVar
from uuid import UUID

from django.apps import apps
from rest_framework.exceptions import APIException

from agentserver import db
from agentserver.api.errors import describe_error
from agentserver.auth import callers
from agentserver.console.search import indexing
from agentserver.console.search import sources as indexed
from agentserver.encoding import Json
from agentserver.importing import records
from agentserver.importing.conversations import STANDING, Conversations, Result
from agentserver.importing.describing import assistant_id
from agentserver.importing.ledger import Ledger, Verdict, digest, failed
from agentserver.importing.models import Kind
from agentserver.importing.options import Options
from agentserver.importing.report import Report
from agentserver.importing.sources.base import Item, Refused, Source, SourceError
from agentserver.importing.sources.codec import Codec
from agentserver.store import config as store_config
from agentserver.store.models import StoreItem, item_id
from assistants import operations as assistants
from assistants.models import Assistant
from crons.models import Cron
from threads.models import Thread

T = TypeVar("T")

PARTS = {
    "assistants": Kind.ASSISTANT,
    "threads": Kind.THREAD,
    "crons": Kind.CRON,
    "store": Kind.ITEM,
}

_BATCH = 100
_SHOWN = 20
_MODELS: dict[Kind, Any] = {
    Kind.ASSISTANT: Assistant,
    Kind.THREAD: Thread,
    Kind.CRON: Cron,
    Kind.ITEM: StoreItem,
}
_SIZE = "SELECT sum(pg_total_relation_size(to_regclass(t)))::bigint FROM unnest(%(t)s::text[]) t"


class Job:
    """Run it on a request thread, since graphs read the states. Set `stopping` to end it early."""

    def __init__(self, source: Source, codec: Codec, options: Options, report: Report) -> None:
        self._source, self._codec, self._options, self._report = source, codec, options, report
        self._ledger = Ledger(digest(source.name, options.id_prefix), db.call(db.now), options)
        self.stopping = threading.Event()

    def run(self) -> None:
        report, options, before = self._report, self._options, _size()
        if not options.dry_run:
            assistants.create_defaults()
        steps: list[Any] = [self._assistants, self._threads, self._crons, self._items]
        for (part, kind), step in zip(PARTS.items(), steps, strict=True):
            if part in options.skip or self.stopping.is_set():
                continue
            if reason := _attempt(step, lambda reason: reason):
                report.fail(f"The {kind}s are not all brought over: {reason} See --skip {part}.")
            else:
                self._note_what_is_gone(kind)
        report.notes += [*self._source.notes(), *self._codec.notes()]
        report.finish(self._source.size(), before, _size())

    def _assistants(self) -> None:
        def ours(row: Json) -> UUID:
            return assistant_id(row["assistant_id"], row["graph_id"], self._options)

        self._rows(Kind.ASSISTANT, self._source.assistants(), records.bring_assistant, ours)

    def _crons(self) -> None:
        def ours(row: Json) -> UUID:
            return self._options.uuid(row["cron_id"])

        count = self._rows(Kind.CRON, self._source.crons(), records.bring_cron, ours)
        if count and not self._options.enable_crons:
            self._report.notes.append(
                "New crons are imported disabled, so that none fires on both servers. Once the old "
                "one has stopped firing them, import with --enable-crons."
            )

    def _rows(
        self,
        kind: Kind,
        rows: Iterable[Json],
        bring: Callable[[Ledger, Json], Verdict],
        ours: Callable[[Json], UUID],
    ) -> int:
        count = 0
        for batch in self._batches(kind, rows):
            for row in batch:
                verdict = _attempt(partial(bring, self._ledger, row), failed)
                self._report.add(kind, row[f"{kind}_id"], verdict)
            self._after(kind, list(map(ours, batch)))
            count += len(batch)
        return count

    def _threads(self) -> None:
        bring = Conversations(self._source, self._codec, self._ledger).bring
        total = self._source.count_threads()
        for batch in self._batches(Kind.THREAD, self._source.thread_ids(), total):
            ids = {original: self._options.uuid(original) for original in batch}
            entries = self._ledger.entries(Kind.THREAD, ids.values())
            rows = Thread.with_discarded.only(*STANDING).in_bulk(ids.values())
            db.release_connection()
            self._at_once(
                {
                    name: partial(bring, name, entries.get(pk), rows.get(pk))
                    for name, pk in ids.items()
                }
            )
            self._after(Kind.THREAD, list(ids.values()), indexed.THREADS)
        if (count := self._report.totals["has_no_owner"]) and callers.app_rules():
            self._report.notes.append(
                f"Threads with no owner: {count:,}. The project's auth handlers may hide them, and "
                "staff cannot answer them. See --owner-from."
            )

    def _at_once(self, work: dict[str, Callable[[], Result]]) -> None:
        running: dict[Future[Result], str] = {}

        def collect(leaving: int) -> None:
            while len(running) > leaving:
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    self._report.add_thread(running.pop(future), future.result())

        try:
            for name, bring in work.items():
                if not self.stopping.is_set():
                    attempt = partial(_attempt, bring, lambda reason: Result(failed(reason)))
                    running[db.submit_request(attempt)] = name
                    collect(self._options.jobs - 1)
            collect(0)
        finally:
            wait(running)

    def _items(self) -> None:
        section, now = store_config.current(), self._ledger.began
        live = (
            each for each in self._source.items() if not each.expires_at or each.expires_at > now
        )
        for batch in self._batches(Kind.ITEM, live):
            if section.path:
                raise Refused("The project has a store of its own, in store.path.")
            for item, verdict in zip(batch, self._bring_items(batch), strict=True):
                self._report.add(Kind.ITEM, [*item.namespace, item.key], verdict)
            ids = [item_id(item.namespace, item.key) for item in batch]
            self._after(Kind.ITEM, ids, indexed.STORE)
        if section.index and self._report.written(Kind.ITEM):
            self._report.notes.append(
                "Store items come without vectors. Run `agentserver reembed --missing`."
            )

    def _bring_items(self, batch: list[Item]) -> list[Verdict]:
        """Bring items together, or one by one if that fails, so that none holds up another."""

        def apart(reason: str) -> list[Verdict]:
            if len(batch) == 1:
                return [failed(reason)]
            return [verdict for item in batch for verdict in self._bring_items([item])]

        return _attempt(partial(records.bring_items, self._ledger, batch), apart)

    def _batches(
        self, kind: Kind, rows: Iterable[T], total: int | None = None
    ) -> Iterator[list[T]]:
        remaining = iter(rows)
        with self._report.progress(kind, total):
            while not self.stopping.is_set() and (batch := list(islice(remaining, _BATCH))):
                yield batch

    def _after(self, kind: Kind, row_ids: list[UUID], words: indexed.Source | None = None) -> None:
        if not self._options.dry_run:
            self._ledger.note_seen(kind, row_ids)
            if words:  # The scheduler looks only at rows whose time is recent.
                indexing.index_now(words, row_ids)

    def _note_what_is_gone(self, kind: Kind) -> None:
        if self._options.dry_run or self.stopping.is_set():
            return
        gone = _MODELS[kind].objects.filter(pk__in=self._ledger.unseen(kind).values("row_id"))
        if count := gone.count():
            some = ", ".join(str(pk) for pk in gone.values_list("pk", flat=True)[:_SHOWN])
            self._report.notes.append(
                f"{kind.capitalize()}s that the source no longer has are still here: {count:,} "
                f"({some}{', ...' if count > _SHOWN else ''})."
            )


def _attempt(work: Callable[[], T], otherwise: Callable[[str], T]) -> T:
    """Do the work for one row. Only the loss of either side ends the whole import."""
    try:
        return work()
    except (SourceError, *db.DATABASE_FAULTS):
        raise
    except Refused as error:
        return otherwise(str(error))
    except APIException as error:
        return otherwise(describe_error(error)[1])
    except Exception as error:
        return otherwise(f"{type(error).__name__}: {error}")


def _size() -> int:
    tables = [model._meta.db_table for model in apps.get_models()]
    return db.execute(_SIZE, {"t": tables})[0][0]
