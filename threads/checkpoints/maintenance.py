"""Deleting, copying, pruning and measuring what the built-in checkpointer holds."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import Count, F, QuerySet, Sum, TextField
from django.db.models.functions import Cast, Coalesce, Length

from agentserver import compat, db
from threads.checkpoints import reading
from threads.checkpoints.layout import LANE_BITS, lane
from threads.checkpoints.models import Checkpoint, Item, Write
from threads.checkpoints.reading import Address

_DELETE = """
    WITH items AS (DELETE FROM checkpoints_item WHERE thread_id = ANY(%(threads)s)),
         writes AS (DELETE FROM checkpoints_write WHERE thread_id = ANY(%(threads)s))
    DELETE FROM checkpoints_checkpoint WHERE thread_id = ANY(%(threads)s)
"""
# One statement, so that the copy is of one moment. Writes keep the order of their ids.
_COPY = """
    WITH items AS (
        INSERT INTO checkpoints_item (thread_id, namespace, number, data)
        SELECT %(target)s, namespace, number, data
        FROM checkpoints_item WHERE thread_id = %(source)s
    ), writes AS (
        INSERT INTO checkpoints_write
            (thread_id, namespace, checkpoint_id, task_id, index, run_id, task_path, channel, data)
        SELECT %(target)s, namespace, checkpoint_id, task_id, index, run_id, task_path, channel,
               data
        FROM checkpoints_write WHERE thread_id = %(source)s ORDER BY id
    )
    INSERT INTO checkpoints_checkpoint (thread_id, namespace, checkpoint_id, parent_id, run_id,
                                        metadata, body, items, filled, inherited)
    SELECT %(target)s, namespace, checkpoint_id, parent_id, run_id,
           metadata, body, items, filled, inherited
    FROM checkpoints_checkpoint WHERE thread_id = %(source)s
"""
_COLLECT = """
    WITH used AS MATERIALIZED (
        SELECT namespace, range_agg(items) AS numbers FROM checkpoints_checkpoint
        WHERE thread_id = %(thread)s GROUP BY namespace
    )
    DELETE FROM checkpoints_item item WHERE thread_id = %(thread)s AND NOT EXISTS (
        SELECT FROM used WHERE used.namespace = item.namespace AND numbers @> item.number
    )
"""
_DELETE_CHECKPOINTS = """
    WITH gone AS (
        DELETE FROM checkpoints_checkpoint WHERE id = ANY(%(ids)s::bigint[])
        RETURNING namespace, checkpoint_id
    )
    DELETE FROM checkpoints_write
    WHERE thread_id = %(thread)s AND (namespace, checkpoint_id) IN (SELECT * FROM gone)
"""


def delete_threads(thread_ids: Sequence[str]) -> None:
    db.execute(_DELETE, {"threads": list(thread_ids)})


def copy_thread(source: str, target: str) -> None:
    db.execute(_COPY, {"source": source, "target": target})


def delete_runs(run_ids: Sequence[str]) -> None:
    checkpoints, writes = (
        model.objects.filter(run_id__in=run_ids).values_list("thread_id", "run_id")
        for model in (Checkpoint, Write)
    )
    for thread_id, run_id in checkpoints.union(writes):
        roll_back(thread_id, run_id)


@transaction.atomic
def roll_back(thread_id: str, run_id: UUID) -> None:
    thread = Checkpoint.objects.filter(thread_id=thread_id)
    doomed = thread.filter(run_id=run_id)
    _detach(thread.filter(parent_id__in=doomed.values("checkpoint_id")).exclude(run_id=run_id))
    Write.objects.filter(thread_id=thread_id, run_id=run_id).delete()
    _delete(thread_id, list(doomed.values_list("id", flat=True)))


@transaction.atomic
def keep_latest(thread_id: str) -> None:
    thread = Checkpoint.objects.filter(thread_id=thread_id)
    rows = list(thread.order_by("checkpoint_id").values_list("namespace", "id"))
    latest = set(dict(rows).values())
    _detach(thread.filter(id__in=latest, parent_id__isnull=False))
    _delete(thread_id, [row_id for _, row_id in rows if row_id not in latest])


def storage(thread_id: str) -> dict[str, Any]:
    """Bytes as serialized, before PostgreSQL's compression, row headers and indexes."""
    size = Length("body") + Length(Cast("metadata", TextField())) + Coalesce(Length("inherited"), 0)
    return {
        "checkpoints": _measured(Checkpoint.objects.filter(thread_id=thread_id), size),
        "by_channel": _by_channel(thread_id),
        "pending_writes": _measured(Write.objects.filter(thread_id=thread_id), Length("data")),
    }


def _delete(thread_id: str, checkpoint_rows: list[int]) -> None:
    if checkpoint_rows:
        db.execute(_DELETE_CHECKPOINTS, {"thread": thread_id, "ids": checkpoint_rows})
        db.execute(_COLLECT, {"thread": thread_id})


def _detach(orphans: QuerySet[Checkpoint]) -> None:
    """Before a checkpoint loses its ancestors, give it what its delta channels need of them."""
    for row_id, body, *key in orphans.values_list("id", "body", *Address._fields):
        layout = reading.layout_of(bytes(body))
        empty = layout.header["channel_versions"].keys() - layout.places.keys()
        # LangGraph's own channels are often empty, and never rebuilt from their writes.
        channels = [each for each in empty if not each.startswith(compat.INTERNAL_CHANNEL_PREFIXES)]
        inherited = None
        if channels:
            inherited = reading.as_inheritance(reading.histories(Address(*key), channels))
        Checkpoint.objects.filter(id=row_id).update(parent_id=None, inherited=inherited)


def _measured(rows: QuerySet[Any], size: Any) -> dict[str, Any]:
    return rows.aggregate(count=Count("*"), bytes=Sum(size, default=0))


def _by_channel(thread_id: str) -> dict[str, dict[str, int]]:
    inline: dict[str, dict[Any, int]] = defaultdict(dict)
    rows = Checkpoint.objects.filter(thread_id=thread_id).values_list("namespace", "body")
    for namespace, body in rows:
        layout = reading.layout_of(bytes(body))
        for channel, place in layout.places.items():
            inline[channel][namespace, layout.version(channel)] = len(place.inline or b"")
    items = Item.objects.filter(thread_id=thread_id)
    lanes = items.values_list(F("number").bitrightshift(LANE_BITS))
    in_lane = dict(lanes.annotate(size=Sum(Length("data"))))
    return {
        channel: {
            "versions": len(sizes),
            "bytes": sum(sizes.values()) + in_lane.pop(lane(channel), 0),
        }
        for channel, sizes in inline.items()
    }
