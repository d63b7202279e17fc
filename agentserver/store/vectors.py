"""The vector table. It exists only where an index is configured, so no migration makes it."""

from collections.abc import Mapping, Sequence
from typing import Any
from uuid import UUID

from django.db import DatabaseError, connection, transaction
from django.db.models import BooleanField, F, FloatField
from django.db.models.expressions import RawSQL

from agentserver import db
from agentserver.encoding import dumps
from agentserver.project.env import ConfigError
from agentserver.store.embedding import Vector
from agentserver.store.items import NEWEST_FIRST
from agentserver.store.models import StoreItem, StoreItems

EXACT_UP_TO = 1000
"""With no more matching items than this, comparing them all is as quick as the index."""

_OLDEST_PGVECTOR = (0, 8)  # The first whose index scans go on until a filter is satisfied.
_FULL_PRECISION_DIMS, _INDEXED_DIMS = 2000, 4000  # pgvector's limits for HNSW.

_TABLE = """
CREATE TABLE store_vector (
    item_id uuid NOT NULL REFERENCES store_item ON DELETE CASCADE,
    place integer NOT NULL,
    embedding vector({dims}) NOT NULL,
    PRIMARY KEY (item_id, place)
)
"""

_INSERT = """
INSERT INTO store_vector
SELECT item_id, place, embedding::vector
FROM unnest(%(ids)s::uuid[], %(places)s::integer[], %(embeddings)s::text[])
    AS given (item_id, place, embedding)
"""

# A zero vector has no direction: its distance is NaN, and its score 0.
_BEST_SCORE = """
SELECT max(1 - coalesce(nullif(embedding <=> %s::vector, 'NaN'), 1))
FROM store_vector WHERE item_id = store_item.id
"""

# OFFSET 0 keeps the test a lookup for each neighbour, not a join that would give up the index.
_NEAREST = """
SELECT item_id FROM store_vector WHERE EXISTS ({item} OFFSET 0)
ORDER BY embedding::{kind}({dims}) <=> %s::{kind}({dims}) LIMIT %s
"""

_WIDE_SCAN = """
SELECT set_config('hnsw.iterative_scan', 'relaxed_order', true),
    set_config('hnsw.ef_search', '100', true), set_config('jit', 'off', true)
"""


def prepare(dims: int, *, replace: bool = False) -> None:
    """Create the vector table if it is missing. One of another width is refused or replaced."""
    with transaction.atomic():
        _query("SELECT pg_advisory_xact_lock(hashtext('store_vector'))")
        _require_pgvector()
        if (stored := _stored_dims()) == dims:
            return
        if stored and not replace:
            raise ConfigError(
                f"store.index.dims is {dims}, but the stored vectors have {stored}. "
                "Run `agentserver reembed` to embed every item again."
            )
        _create_table(dims)


def replace(vectors: Mapping[UUID, Sequence[Vector]]) -> None:
    """Set the vectors of items whose rows this transaction has locked."""
    db.execute("DELETE FROM store_vector WHERE item_id = ANY(%(ids)s)", {"ids": list(vectors)})
    rows = [
        (pk, place, _literal(vector))
        for pk, of_item in vectors.items()
        for place, vector in enumerate(of_item)
    ]
    if rows:
        ids, places, embeddings = map(list, zip(*rows, strict=True))
        db.execute(_INSERT, {"ids": ids, "places": places, "embeddings": embeddings})


def without_vectors(items: StoreItems) -> StoreItems:
    absent = "NOT EXISTS (SELECT FROM store_vector WHERE item_id = store_item.id)"
    return items.filter(RawSQL(absent, (), BooleanField()))


def ranked(items: StoreItems, query: Vector, offset: int, limit: int) -> list[StoreItem]:
    """A page of the items, each with its `score`: best first, and those with no vector last."""
    many = len(query) <= _INDEXED_DIMS and items[EXACT_UP_TO:].exists()
    if many and (nearest := _nearest(items, query, offset + limit)):
        items = items.filter(pk__in=nearest)
    scored = items.annotate(score=RawSQL(_BEST_SCORE, [_literal(query)], FloatField()))
    best_first = scored.order_by(F("score").desc(nulls_last=True), *NEWEST_FIRST)
    return list(best_first[offset : offset + limit])


def _nearest(items: StoreItems, query: Vector, wanted: int) -> set[UUID] | None:
    """At least `wanted` candidates from the index, or None if it cannot find so many."""
    own_item = items.filter(pk=RawSQL("store_vector.item_id", ())).values("pk")
    item, parameters = own_item.query.sql_with_params()
    statement = _NEAREST.format(item=item, kind=_indexed_as(len(query)), dims=len(query))
    neighbours = max(2 * wanted, 40)
    with transaction.atomic():
        _query(_WIDE_SCAN)
        while True:
            rows = _query(statement, (*parameters, _literal(query), neighbours))
            if len(found := {pk for (pk,) in rows}) >= wanted:
                return found
            if len(rows) < neighbours:
                return None
            neighbours *= 4  # Some items have many vectors.


def _require_pgvector() -> None:
    try:
        _query("CREATE EXTENSION IF NOT EXISTS vector")
    except DatabaseError as error:
        raise ConfigError(
            "store.index needs the pgvector extension. Install it and have a superuser run "
            f"`CREATE EXTENSION vector`, or remove store.index. PostgreSQL said: {error}"
        ) from None
    [(version,)] = _query("SELECT extversion FROM pg_extension WHERE extname = 'vector'")
    if tuple(map(int, version.split(".")[:2])) < _OLDEST_PGVECTOR:
        raise ConfigError(
            f"store.index needs pgvector 0.8 or later, and the database has {version}. "
            "Install a newer one and run `ALTER EXTENSION vector UPDATE`."
        )


def _stored_dims() -> int | None:
    rows = _query(
        "SELECT atttypmod FROM pg_attribute "
        "WHERE attrelid = to_regclass('store_vector') AND attname = 'embedding'"
    )
    return rows[0][0] if rows else None


def _create_table(dims: int) -> None:
    _query("DROP TABLE IF EXISTS store_vector")
    _query(_TABLE.format(dims=dims))
    if dims <= _INDEXED_DIMS:
        kind = _indexed_as(dims)
        _query(
            "CREATE INDEX store_vector_nearest ON store_vector "
            f"USING hnsw ((embedding::{kind}({dims})) {kind}_cosine_ops)"
        )


def _indexed_as(dims: int) -> str:
    return "vector" if dims <= _FULL_PRECISION_DIMS else "halfvec"


def _literal(vector: Vector) -> str:
    return dumps(vector).decode()


def _query(statement: str, parameters: Sequence[Any] | None = None) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(statement, parameters)
        return cursor.fetchall() if cursor.description else []
