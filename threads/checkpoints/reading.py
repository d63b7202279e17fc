"""Reads. Each is one statement, and so sees one moment."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson
import ormsgpack
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol

from agentserver import compat, db
from agentserver.db.encryption import seal, unseal
from agentserver.encoding import dumps, storable
from threads.checkpoints import values
from threads.checkpoints.layout import Layout

# OFFSET 0 keeps each subquery an index lookup, whatever the planner believes about table sizes.
_ITEMS = """
    SELECT array_agg(item.number) AS numbers, array_agg(item.data) AS data
    FROM unnest(c.needed) span, LATERAL (
        SELECT number, data FROM checkpoints_item
        WHERE thread_id = c.thread_id AND namespace = c.namespace
          AND number >= lower(span) AND number < upper(span) OFFSET 0
    ) item
"""
_WRITES = """
    SELECT json_agg(
        json_build_array(task_path, task_id, index, channel, encode(data, 'hex')) ORDER BY id
    )::text
    FROM checkpoints_write
    WHERE thread_id = c.thread_id AND namespace = c.namespace AND checkpoint_id = c.checkpoint_id
"""
# The first checkpoint of each namespace brings the items of them all.
_CHECKPOINTS = f"""
    SELECT thread_id, namespace, checkpoint_id, parent_id, metadata, body, ({_WRITES}),
           items.numbers, items.data
    FROM (
        SELECT *, CASE WHEN row_number() OVER same = 1 THEN range_agg(items) OVER same END needed
        FROM (
            SELECT * FROM checkpoints_checkpoint WHERE {{conditions}}
            ORDER BY checkpoint_id DESC LIMIT {{limit}}
        ) picked
        WINDOW same AS (PARTITION BY thread_id, namespace)
    ) c, LATERAL ({_ITEMS}) items
    ORDER BY checkpoint_id DESC
"""
_CONDITIONS = {
    "thread_id": "thread_id = %(thread_id)s",
    "namespace": "namespace = %(namespace)s",
    "checkpoint_id": "checkpoint_id = %(checkpoint_id)s",
    "before": "checkpoint_id < %(before)s",
    "metadata": "metadata @> %(metadata)s::jsonb",
}
# Climbs from a checkpoint until each channel has met an ancestor that holds its value.
_ANCESTRY = f"""
    WITH RECURSIVE chain AS (
        (
            SELECT thread_id, namespace, checkpoint_id, parent_id, inherited, 0 AS depth,
                   NULL::bytea AS body, NULL::int8multirange AS needed,
                   ARRAY[]::text[] AS wanted, %(channels)s::text[] AS remaining
            FROM checkpoints_checkpoint WHERE {{conditions}} ORDER BY checkpoint_id DESC LIMIT 1
        ) UNION ALL
        SELECT p.thread_id, p.namespace, p.checkpoint_id, p.parent_id, p.inherited, depth + 1,
               CASE WHEN filled && remaining THEN p.body END,
               CASE WHEN filled && remaining THEN p.items END,
               remaining, ARRAY(SELECT unnest(remaining) EXCEPT SELECT unnest(filled))
        FROM chain, LATERAL (
            SELECT * FROM checkpoints_checkpoint
            WHERE thread_id = chain.thread_id AND namespace = chain.namespace
              AND checkpoint_id = chain.parent_id OFFSET 0
        ) p
        WHERE cardinality(remaining) > 0 AND chain.parent_id <> chain.checkpoint_id
    )
    SELECT wanted, remaining, inherited, body, ({_WRITES} AND channel = ANY(wanted)),
           items.numbers, items.data
    FROM chain c, LATERAL ({_ITEMS}) items ORDER BY depth
"""

DumpedWrite = tuple[str, str, bytes]


class Address(NamedTuple):
    """Which checkpoints to read. A part that is None matches any."""

    thread_id: str | None = None
    namespace: str | None = None
    checkpoint_id: str | None = None

    @classmethod
    def of(cls, config: RunnableConfig, default_namespace: str | None = "") -> "Address":
        given = config["configurable"]
        namespace = given.get("checkpoint_ns")
        parts = (
            given["thread_id"],
            default_namespace if namespace is None else namespace,
            given.get("checkpoint_id") or None,
        )
        return cls(*(None if part is None else storable(str(part)) for part in parts))

    def at(self, checkpoint_id: str) -> "Address":
        return Address(self.thread_id, self.namespace, checkpoint_id)

    def config(self) -> RunnableConfig:
        names = ("thread_id", "checkpoint_ns", "checkpoint_id")
        return {"configurable": dict(zip(names, self, strict=True))}


class Stored(NamedTuple):
    address: Address
    parent_id: str | None
    metadata: str
    layout: Layout
    writes: list[DumpedWrite]
    items: Mapping[int, bytes]

    def decoded(self, serde: SerializerProtocol) -> CheckpointTuple:
        channel_values = {
            channel: values.join(serde, place.shape, place.pieces(self.items))
            for channel, place in self.layout.places.items()
        }
        checkpoint: Any = {**self.layout.header, "channel_values": channel_values}
        checkpoint["channel_versions"] = dict(checkpoint["channel_versions"])  # Callers edit it.
        return CheckpointTuple(
            config=self.address.config(),
            checkpoint=checkpoint,
            metadata=orjson.loads(self.metadata),
            parent_config=self.address.at(self.parent_id).config() if self.parent_id else None,
            pending_writes=_loaded(serde, self.writes),
        )


@dataclass
class History:
    """What rebuilds a delta channel: its last whole value, if any, and the writes since."""

    seed: tuple[int, list[bytes]] | None = None
    writes: list[DumpedWrite] = field(default_factory=list)

    def decoded(self, serde: SerializerProtocol) -> Any:
        history: dict[str, Any] = {"writes": _loaded(serde, self.writes)}
        if self.seed:
            history["seed"] = values.join(serde, *self.seed)
        return history


def checkpoints(
    address: Address,
    limit: int | None = 1,
    before: str | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> list[Stored]:
    """Read the checkpoints at an address, newest first."""
    given = {
        **address._asdict(),
        "before": before and storable(before),
        "metadata": dumps(metadata).decode() if metadata else None,
    }
    bound = "1" if limit == 1 else "%(limit)s::bigint"  # A literal lets the plan be kept.
    statement = _CHECKPOINTS.format(conditions=_conditions(given), limit=bound)
    items: dict[tuple[str, str], dict[int, bytes]] = {}
    found = []
    for row in db.execute(statement, {**given, "limit": limit and max(limit, 0)}):
        parent_id, stored_metadata, body, writes, numbers, data = row[3:]
        shared = items.setdefault(row[:2], {})
        shared.update(_items(numbers, data))
        layout = layout_of(body)
        found.append(
            Stored(Address(*row[:3]), parent_id, stored_metadata, layout, _visible(writes), shared)
        )
    return found


def histories(address: Address, channels: Sequence[str]) -> dict[str, History]:
    given = address._asdict()
    statement = _ANCESTRY.format(conditions=_conditions(given))
    found = {channel: History() for channel in channels}
    for row in db.execute(statement, {**given, "channels": list(channels)}):
        wanted, remaining, inherited, body, writes, numbers, data = row
        for write in reversed(_visible(writes)):
            found[write[1]].writes.append(write)
        if body:
            places, items = layout_of(body).places, _items(numbers, data)
            for channel in places.keys() & wanted:
                found[channel].seed = places[channel].shape, places[channel].pieces(items)
        if inherited:
            _inherit({channel: found[channel] for channel in remaining}, inherited)
    for history in found.values():
        history.writes.reverse()
    return found


def layout_of(body: bytes) -> Layout:
    return Layout.unpack(unseal(body))


def as_inheritance(found: Mapping[str, History]) -> bytes:
    return seal(ormsgpack.packb({channel: (h.seed, h.writes) for channel, h in found.items()}))


def _inherit(unfinished: Mapping[str, History], inherited: bytes) -> None:
    for channel, (seed, writes) in ormsgpack.unpackb(unseal(inherited)).items():
        if history := unfinished.get(channel):
            history.seed = seed
            history.writes.extend(reversed(writes))


def _conditions(given: Mapping[str, Any]) -> str:
    used = [_CONDITIONS[name] for name, value in given.items() if value is not None]
    return " AND ".join(used) or "true"


def _items(numbers: list[int] | None, data: list[bytes] | None) -> dict[int, bytes]:
    return dict(zip(numbers or (), map(unseal, data or ()), strict=True))


def _visible(rows: str | None) -> list[DumpedWrite]:
    """The writes that count among several runs' rows.

    These are a task's first result, and its last error or interrupt.
    """
    chosen: dict[tuple[str, int], list[Any]] = {}
    for row in orjson.loads(rows or "[]"):
        _, task_id, index, _, _ = row
        if index < 0 or (task_id, index) not in chosen:
            chosen[task_id, index] = row
    ordered = sorted(chosen.values(), key=lambda row: compat.writes_sort_key(*row[:3]))
    return [
        (task_id, channel, unseal(bytes.fromhex(data))) for _, task_id, _, channel, data in ordered
    ]


def _loaded(serde: SerializerProtocol, writes: Iterable[DumpedWrite]) -> list[tuple[str, str, Any]]:
    return [(task_id, channel, values.load(serde, data)) for task_id, channel, data in writes]
