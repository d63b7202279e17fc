"""Deleting, copying and rolling back what the built-in checkpointer holds."""

from collections.abc import Sequence
from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet

from agentserver import compat, db
from agentserver.db import encryption
from threads.checkpoints import first_format, reading
from threads.checkpoints.models import Checkpoint, Write
from threads.checkpoints.reading import Address

_DELETE = """
    WITH items AS (DELETE FROM checkpoints_item WHERE thread_id = ANY(%(threads)s)),
         shared AS (DELETE FROM checkpoints_shareditem WHERE thread_id = ANY(%(threads)s)),
         writes AS (DELETE FROM checkpoints_write WHERE thread_id = ANY(%(threads)s))
    DELETE FROM checkpoints_checkpoint WHERE thread_id = ANY(%(threads)s)
"""
# One statement, so that the copy is of one moment. Writes keep the order of their ids.
_COPY = """
    WITH items AS (
        INSERT INTO checkpoints_item (thread_id, namespace, number, data)
        SELECT %(target)s, namespace, number, data
        FROM checkpoints_item WHERE thread_id = %(source)s
    ), shared AS (
        INSERT INTO checkpoints_shareditem (thread_id, number, refs, data, digest)
        SELECT %(target)s, number, refs, data, digest
        FROM checkpoints_shareditem WHERE thread_id = %(source)s
    ), writes AS (
        INSERT INTO checkpoints_write (thread_id, namespace, checkpoint_id, task_id, index, run_id,
                                       task_path, channel, data, tree, refs)
        SELECT %(target)s, namespace, checkpoint_id, task_id, index, run_id,
               task_path, channel, data, tree, refs
        FROM checkpoints_write WHERE thread_id = %(source)s ORDER BY id
    )
    INSERT INTO checkpoints_checkpoint (thread_id, namespace, checkpoint_id, parent_id, run_id,
                                        metadata, body, items, refs, filled,
                                        inherited, inherited_refs)
    SELECT %(target)s, namespace, checkpoint_id, parent_id, run_id,
           metadata, body, items, refs, filled, inherited, inherited_refs
    FROM checkpoints_checkpoint WHERE thread_id = %(source)s
"""
_KEEP_WRITERS_OUT = "SELECT pg_advisory_xact_lock(hashtextextended(%(thread)s, 1))"
# Deletes the items, of both formats, to which no checkpoint or write leads.
_COLLECT = """
    WITH RECURSIVE reached AS (
        SELECT unnest(refs || inherited_refs) AS number
        FROM checkpoints_checkpoint WHERE thread_id = %(thread)s
        UNION SELECT unnest(refs) FROM checkpoints_write WHERE thread_id = %(thread)s
        UNION SELECT member FROM reached, unnest((
            SELECT refs FROM checkpoints_shareditem
            WHERE thread_id = %(thread)s AND number = reached.number
        )) member WHERE reached.number & 1 = 1
    ), shared AS (
        DELETE FROM checkpoints_shareditem WHERE id = ANY(ARRAY(
            SELECT max(id) FROM (
                SELECT id, number FROM checkpoints_shareditem WHERE thread_id = %(thread)s
                UNION ALL SELECT NULL, number FROM reached
            ) every GROUP BY number HAVING count(*) = count(id)
        ))
    ), used AS MATERIALIZED (
        SELECT namespace, range_agg(items) AS numbers FROM checkpoints_checkpoint
        WHERE thread_id = %(thread)s AND items IS NOT NULL GROUP BY namespace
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
    detach(thread.filter(parent_id__in=doomed.values("checkpoint_id")).exclude(run_id=run_id))
    Write.objects.filter(thread_id=thread_id, run_id=run_id).delete()
    delete_checkpoints(thread_id, list(doomed.values_list("id", flat=True)))


@transaction.atomic(savepoint=False)
def delete_checkpoints(thread_id: str, row_ids: list[int]) -> None:
    """Delete checkpoints and their writes, and then every item that nothing refers to."""
    if row_ids:
        db.execute(_DELETE_CHECKPOINTS, {"thread": thread_id, "ids": row_ids})
    db.execute(_KEEP_WRITERS_OUT, {"thread": thread_id})
    db.execute(_COLLECT, {"thread": thread_id})


def detach(orphans: QuerySet[Checkpoint]) -> None:
    """Before a checkpoint loses its ancestors, give it what its delta channels need of them."""
    columns = ("id", "metadata", "body", "refs", *Address._fields)
    for row_id, metadata, body, refs, *key in orphans.values_list(*columns):
        is_first_format = refs is None
        header, held = (
            first_format.places(body) if is_first_format else reading.nodes_of(body, refs)
        )
        empty = header["channel_versions"].keys() - held.keys()
        # LangGraph's own channels are often empty, and never rebuilt from their writes.
        channels = [each for each in empty if not each.startswith(compat.INTERNAL_CHANNEL_PREFIXES)]
        inherited, numbers = None, None
        if channels:
            found = reading.histories(Address(*key), channels)
            # A 0.1.0 process may still copy a row of the first format, and would drop its refs.
            kept = found.resolved if is_first_format else found.stored
            # Whoever prunes, be it a sweep or another tenant, the row stays under its own key.
            with encryption.under(encryption.context_of(metadata) or encryption.known_context()):
                inherited, numbers = reading.as_inheritance(kept)
        row = Checkpoint.objects.filter(id=row_id)
        row.update(parent_id=None, inherited=inherited, inherited_refs=numbers)
