"""The `BaseStore` over our tables, the same for graphs and for the HTTP routes."""

import asyncio
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import nullcontext
from typing import Any

from django.conf import settings
from django.db import connection, transaction
from langgraph.store.base import (
    BaseStore,
    GetOp,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
)

from agentserver import compat, db
from agentserver.encoding import storable
from agentserver.runtime import calling_run
from agentserver.store import config, items, signals, vectors
from agentserver.store.embedding import Embedded, Embedder
from agentserver.store.errors import InvalidOperation
from agentserver.store.models import StoreItem, item_id


class PostgresStore(BaseStore):
    """The built-in store. With `retries` it waits out a short outage, as a graph should."""

    supports_ttl = True

    def __init__(
        self, ttl: config.TtlSection, embedder: Embedder | None = None, *, retries: bool = True
    ) -> None:
        self.ttl_config = {"default_ttl": ttl.default_ttl, "refresh_on_read": ttl.refresh_on_read}
        self.embedder = embedder
        self.retries = retries

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        batch = _Batch(ops, self.embedder)
        if embedding := batch.start_embedding():
            db.release_connection()
            batch.embedded = embedding.result()
        return db.call(self._perform, batch)

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        batch = _Batch(ops, self.embedder)
        if embedding := batch.start_embedding():
            batch.embedded = await asyncio.wrap_future(embedding)
        return await db.run(self._perform, batch)

    def _perform(self, batch: "_Batch") -> list[Result]:
        return db.retry_during_outage(batch.perform) if self.retries else batch.perform()


class _Batch:
    """One batch of operations. As in LangGraph, reads come first and an item's last put wins."""

    def __init__(self, ops: Iterable[Op], embedder: Embedder | None) -> None:
        self.ops = [_checked(op) for op in ops]
        self.puts = {item_id(op.namespace, op.key): op for op in self.ops if isinstance(op, PutOp)}
        self.embedder = embedder
        self.texts = {
            pk: embedder.texts(op.value, items.embedded_fields(op))
            for pk, op in self.puts.items()
            if embedder and op.value is not None
        }
        self.embedded = Embedded({}, {})

    def start_embedding(self) -> Future[Embedded] | None:
        documents = [text for texts in self.texts.values() for text in texts]
        queries = [op.query for op in self.ops if isinstance(op, SearchOp) and op.query]
        if self.embedder and (documents or queries):
            return self.embedder.start(documents, queries)
        return None

    def perform(self) -> list[Result]:
        results = [self._read(op) for op in self.ops]
        by_a_run = bool(self.puts and calling_run.current())
        is_nested = connection.in_atomic_block
        with (
            transaction.atomic() if by_a_run or self.texts or len(self.puts) > 1 else nullcontext()
        ):
            if by_a_run:
                if not is_nested:  # A project's own transaction may idle for as long as it likes.
                    db.evaluate(db.IdleTransactionLimit(settings.LEASE_SECONDS))
                signals.run_writing.send(StoreItem)
            items.write(self.puts)
            if self.texts:
                vectors.replace(self.embedded.of(self.texts))
        return results

    def _read(self, op: Op) -> Result:
        match op:
            case GetOp():
                found = _refreshed(items.get(op), op)
                return Item(**_fields(found[0])) if found else None
            case SearchOp():
                found = _refreshed(self._search(op), op)
                return [SearchItem(**_fields(row), score=vars(row).get("score")) for row in found]
            case ListNamespacesOp():
                return items.namespaces(op)
        return None

    def _search(self, op: SearchOp) -> list[StoreItem]:
        if query := self.embedded.queries.get(op.query or ""):
            return vectors.ranked(items.matching(op), query, op.offset, op.limit)
        return items.newest(op)


def _checked(op: Op) -> Op:
    compat.validate_op_namespace(op)
    match op:
        case PutOp(ttl=ttl) if ttl is not None and not 0 <= ttl <= config.LONGEST_TTL_MINUTES:
            raise InvalidOperation(f"ttl: must be from 0 to {config.LONGEST_TTL_MINUTES} minutes")
        case SearchOp() | ListNamespacesOp() if min(op.limit, op.offset) < 0:
            raise InvalidOperation("limit and offset cannot be negative")
        case SearchOp(query=str(query)):
            return op._replace(query=storable(query))
        case GetOp() | PutOp() | SearchOp() | ListNamespacesOp():
            return op
    raise InvalidOperation(f"Unknown operation {type(op).__name__}")


def _refreshed(rows: list[StoreItem], op: GetOp | SearchOp) -> list[StoreItem]:
    if op.refresh_ttl:
        items.refresh(rows)
    return rows


def _fields(row: StoreItem) -> dict[str, Any]:
    shown = {name: getattr(row, name) for name in ("key", "created_at", "updated_at")}
    value = dict(row.value) if isinstance(row.value, dict) else row.value
    return {"namespace": tuple(row.namespace), "value": value, **shown}
