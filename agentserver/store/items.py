"""Reads and writes of the item table. All of it runs on the database pool."""

from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from itertools import takewhile
from uuid import UUID

from django.db import transaction
from django.db.models import BooleanField, F
from django.db.models.expressions import RawSQL
from django.db.models.functions import Now
from langgraph.store.base import GetOp, ListNamespacesOp, MatchCondition, PutOp, SearchOp

from agentserver.db import encryption
from agentserver.encoding import plain, storable
from agentserver.store import filters
from agentserver.store.errors import InvalidOperation
from agentserver.store.models import StoreItem, StoreItems, item_id, path_of

NEWEST_FIRST = ("-updated_at", "-id")
SWEEP_BATCH = 1000

_REPLACED = ("value", "embedded_fields", "ttl", "expires_at", "created_at", "updated_at")

# A null label is a wildcard. A suffix is compared with the namespace's last labels.
_LABELS_MATCH = """
cardinality(namespace) >= %s AND NOT EXISTS (
    SELECT FROM unnest(%s::text[]) WITH ORDINALITY AS wanted (label, place)
    WHERE label <> namespace[place + CASE WHEN %s THEN cardinality(namespace) - %s ELSE 0 END]
)
"""


def get(op: GetOp) -> list[StoreItem]:
    return list(StoreItem.objects.live().filter(pk=item_id(op.namespace, op.key)))


def matching(op: SearchOp) -> StoreItems:
    encryption.require_searchable("store", "value", op.filter)
    return StoreItem.objects.live().under(op.namespace_prefix).filter(filters.matching(op.filter))


def newest(op: SearchOp) -> list[StoreItem]:
    return list(matching(op).order_by(*NEWEST_FIRST)[op.offset : op.offset + op.limit])


def refresh(rows: Iterable[StoreItem]) -> None:
    """Restart the TTL of the items that have one."""
    if ids := [each.pk for each in rows if each.ttl is not None]:
        # Whoever holds an item's lock is renewing or removing it already.
        free = StoreItem.objects.filter(pk__in=ids).select_for_update(skip_locked=True, no_key=True)
        with transaction.atomic():
            renewing = StoreItem.objects.filter(pk__in=free.exclude(ttl=None).values("pk"))
            renewing.update(expires_at=Now() + F("ttl"))


def write(puts: Mapping[UUID, PutOp]) -> None:
    """Apply a batch of puts and deletes, keyed by item id."""
    # In a batch, what is to be deleted is written first too: one order of locks, so no deadlock.
    if written := sorted(pk for pk, op in puts.items() if op.value is not None or len(puts) > 1):
        live = StoreItem.objects.live().filter(pk__in=written)
        created = dict(live.values_list("pk", "created_at"))
        StoreItem.objects.bulk_create(
            [row(pk, puts[pk], created.get(pk)) for pk in written],
            update_conflicts=True,
            unique_fields=["id"],
            update_fields=_REPLACED,
        )
    if deleted := [pk for pk, op in puts.items() if op.value is None]:
        with encryption.without_keys():
            StoreItem.objects.filter(pk__in=deleted).delete()


def embedded_fields(op: PutOp) -> list[str] | None:
    """The fields that a put chose to embed, or None for the configured ones."""
    return [] if op.index is False else op.index


def namespaces(op: ListNamespacesOp) -> list[tuple[str, ...]]:
    rows = StoreItem.objects.live()
    for condition in op.match_conditions or ():
        rows = _matched(rows, condition)
    shown = F("namespace") if op.max_depth is None else F("namespace")[: op.max_depth]
    found = rows.annotate(shown=shown).values_list("shown", flat=True).distinct().order_by("shown")
    return [tuple(labels) for labels in found[op.offset : op.offset + op.limit]]


@encryption.without_keys()
def sweep() -> int:
    """Remove what has expired, a short transaction at a time."""
    oldest = StoreItem.objects.expired().order_by("expires_at").select_for_update(skip_locked=True)
    total = 0
    while True:
        with transaction.atomic():
            batch = list(oldest.values_list("pk", flat=True)[:SWEEP_BATCH])
            total += StoreItem.objects.filter(pk__in=batch).delete()[0]
        if not batch:
            return total


def row(pk: UUID, op: PutOp, created_at: datetime | None) -> StoreItem:
    ttl = None if op.ttl is None else timedelta(minutes=op.ttl)
    return StoreItem(
        id=pk,
        namespace=plain(op.namespace),
        path=path_of(op.namespace),
        key=storable(op.key),
        value={} if op.value is None else op.value,
        embedded_fields=plain(embedded_fields(op)),
        ttl=ttl,
        expires_at=None if ttl is None else Now() + ttl,
        created_at=created_at or Now(),
        updated_at=Now(),
    )


def _matched(rows: StoreItems, condition: MatchCondition) -> StoreItems:
    labels = [None if label == "*" else storable(label) for label in condition.path]
    if condition.match_type == "prefix":
        rows = rows.under(list(takewhile(lambda label: label != "*", condition.path)))
    elif condition.match_type != "suffix":
        raise InvalidOperation(f"Unknown match type {condition.match_type!r}")
    parameters = (len(labels), labels, condition.match_type == "suffix", len(labels))
    return rows.filter(RawSQL(_LABELS_MATCH, parameters, output_field=BooleanField()))
