"""Reads and writes of the item table. All of it runs on the database pool."""

from collections.abc import Iterable, Mapping
from itertools import takewhile
from uuid import UUID

from django.db.models import BooleanField, F
from django.db.models.expressions import RawSQL
from langgraph.store.base import GetOp, ListNamespacesOp, MatchCondition, PutOp, SearchOp

from agentserver.core import db
from agentserver.core.encoding import Json, dumps, storable
from agentserver.store import filters
from agentserver.store.errors import InvalidOperation
from agentserver.store.models import StoreItem, StoreItems, item_id, path_of

NEWEST_FIRST = ("-updated_at", "-id")
SWEEP_BATCH = 1000

# jsonb_to_recordset reads a JSON null, which a NaN becomes, as SQL's NULL.
_UPSERT = """
INSERT INTO store_item AS item
    (id, namespace, path, key, value, embedded_fields, ttl, expires_at, created_at, updated_at)
SELECT id, namespace, path, key, coalesce(value, 'null'), embedded_fields,
    minutes * interval '1 minute',
    statement_timestamp() + minutes * interval '1 minute',
    statement_timestamp(), statement_timestamp()
FROM jsonb_to_recordset(%(rows)s::jsonb) AS given (
    id uuid, namespace text[], path text, key text, value jsonb,
    embedded_fields text[], minutes float8
)
ORDER BY id
ON CONFLICT (id) DO UPDATE SET
    value = excluded.value, embedded_fields = excluded.embedded_fields,
    ttl = excluded.ttl, expires_at = excluded.expires_at, updated_at = excluded.updated_at,
    created_at = CASE WHEN item.expires_at <= statement_timestamp()
        THEN excluded.created_at ELSE item.created_at END
"""

# Whoever holds an item's lock is renewing or removing it already.
_REFRESH = """
UPDATE store_item SET expires_at = statement_timestamp() + ttl
WHERE id IN (
    SELECT id FROM store_item WHERE id = ANY(%(ids)s) AND ttl IS NOT NULL
    FOR NO KEY UPDATE SKIP LOCKED
)
"""

# A null label is a wildcard. A suffix is compared with the namespace's last labels.
_LABELS_MATCH = """
cardinality(namespace) >= %s AND NOT EXISTS (
    SELECT FROM unnest(%s::text[]) WITH ORDINALITY AS wanted (label, place)
    WHERE label <> namespace[place + CASE WHEN %s THEN cardinality(namespace) - %s ELSE 0 END]
)
"""

_SWEEP = """
DELETE FROM store_item WHERE id = ANY(ARRAY(
    SELECT id FROM store_item WHERE expires_at <= statement_timestamp()
    ORDER BY expires_at LIMIT %(batch)s FOR UPDATE SKIP LOCKED
))
RETURNING 1
"""


def get(op: GetOp) -> list[StoreItem]:
    return list(StoreItem.objects.live().filter(pk=item_id(op.namespace, op.key)))


def matching(op: SearchOp) -> StoreItems:
    return StoreItem.objects.live().under(op.namespace_prefix).filter(filters.matching(op.filter))


def newest(op: SearchOp) -> list[StoreItem]:
    return list(matching(op).order_by(*NEWEST_FIRST)[op.offset : op.offset + op.limit])


def refresh(rows: Iterable[StoreItem]) -> None:
    if ids := [row.pk for row in rows if row.ttl is not None]:
        db.execute(_REFRESH, {"ids": ids})


def write(puts: Mapping[UUID, PutOp]) -> None:
    # In a batch, what is to be deleted is written first too: one order of locks, so no deadlock.
    if rows := [_row(pk, op) for pk, op in puts.items() if op.value is not None or len(puts) > 1]:
        db.execute(_UPSERT, {"rows": dumps(rows).decode()})
    if deleted := [pk for pk, op in puts.items() if op.value is None]:
        db.execute("DELETE FROM store_item WHERE id = ANY(%(ids)s)", {"ids": deleted})


def embedded_fields(op: PutOp) -> list[str] | None:
    return [] if op.index is False else op.index


def namespaces(op: ListNamespacesOp) -> list[tuple[str, ...]]:
    rows = StoreItem.objects.live()
    for condition in op.match_conditions or ():
        rows = _matched(rows, condition)
    shown = F("namespace") if op.max_depth is None else F("namespace")[: op.max_depth]
    found = rows.annotate(shown=shown).values_list("shown", flat=True).distinct().order_by("shown")
    return [tuple(labels) for labels in found[op.offset : op.offset + op.limit]]


def sweep() -> int:
    """Remove what has expired, a short transaction at a time."""
    total = 0
    while removed := len(db.execute(_SWEEP, {"batch": SWEEP_BATCH})):
        total += removed
    return total


def _row(pk: UUID, op: PutOp) -> Json:
    return {
        "id": pk,
        "namespace": op.namespace,
        "path": path_of(op.namespace),
        "key": op.key,
        "value": op.value,
        "embedded_fields": embedded_fields(op),
        "minutes": op.ttl,
    }


def _matched(rows: StoreItems, condition: MatchCondition) -> StoreItems:
    labels = [None if label == "*" else storable(label) for label in condition.path]
    if condition.match_type == "prefix":
        rows = rows.under(list(takewhile(lambda label: label != "*", condition.path)))
    elif condition.match_type != "suffix":
        raise InvalidOperation(f"Unknown match type {condition.match_type!r}")
    parameters = (len(labels), labels, condition.match_type == "suffix", len(labels))
    return rows.filter(RawSQL(_LABELS_MATCH, parameters, output_field=BooleanField()))
