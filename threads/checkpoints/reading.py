"""Reads. Each is one statement, and so sees one moment."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.base import SerializerProtocol

from agentserver import compat, db
from agentserver.db.encryption import documents, unseal
from agentserver.encoding import dumps, storable
from threads.checkpoints import first_format, packing, recent, values
from threads.checkpoints.items import Content, Resolver
from threads.checkpoints.packing import Node
from threads.checkpoints.values import Part

# Gives the checkpoints that `picked` names, their writes, and the items that any of them lead to.
# It skips the items that the reader has. Each row is a kind, a number, refs, bytes and details.
# OFFSET 0 keeps each subquery an index lookup, whatever the planner believes about table sizes.
_WITH_THEIR_CONTENT = """,
    writes AS (
        SELECT place, thread_id, write.* FROM picked c, LATERAL (
            SELECT id, task_path, task_id, index, channel, coalesce(data, tree) AS data, refs
            FROM checkpoints_write
            WHERE thread_id = c.thread_id AND namespace = c.namespace
              AND checkpoint_id = c.checkpoint_id AND (wanted IS NULL OR channel = ANY(wanted))
            OFFSET 0
        ) write
    ),
    had AS (SELECT unnest((SELECT %(had)s::bigint[])) AS number),
    needed AS (
        SELECT thread_id, number FROM (
            SELECT thread_id, refs || inherited_refs AS refs FROM picked
            UNION ALL SELECT thread_id, refs FROM writes
        ) holders, unnest(refs) number WHERE number NOT IN (TABLE had)
        UNION
        SELECT thread_id, member FROM needed n, unnest((
            SELECT refs FROM checkpoints_shareditem
            WHERE thread_id = n.thread_id AND number = n.number
        )) member WHERE n.number & 1 = 1 AND member NOT IN (TABLE had)
    )
    SELECT 'checkpoint', place, refs, body, details::text FROM picked
    UNION ALL
    SELECT 'inherited', place, inherited_refs, inherited, NULL FROM picked
    WHERE inherited IS NOT NULL
    UNION ALL
    SELECT 'write', place, refs, data,
           json_build_array(id, task_path, task_id, index, channel)::text FROM writes
    UNION ALL
    SELECT 'item', number, refs, data, NULL FROM needed n, LATERAL (
        SELECT refs, data FROM checkpoints_shareditem
        WHERE thread_id = n.thread_id AND number = n.number OFFSET 0
    ) item
    UNION ALL
    SELECT 'first format', number, NULL, data, json_build_array(thread_id, namespace)::text
    FROM (
        SELECT thread_id, namespace, unnest(range_agg(items)) AS span FROM picked
        WHERE items IS NOT NULL GROUP BY 1, 2
    ) c, LATERAL (
        SELECT number, data FROM checkpoints_item
        WHERE thread_id = c.thread_id AND namespace = c.namespace
          AND number >= lower(span) AND number < upper(span) OFFSET 0
    ) item
"""
_CHECKPOINTS = f"""
    WITH RECURSIVE picked AS (
        SELECT id AS place, thread_id, namespace, checkpoint_id, body, items, refs,
               NULL::bytea AS inherited, NULL::bigint[] AS inherited_refs, NULL::text[] AS wanted,
               json_build_array(thread_id, namespace, checkpoint_id, parent_id, metadata) AS details
        FROM (
            SELECT * FROM checkpoints_checkpoint WHERE {{conditions}}
            ORDER BY checkpoint_id DESC LIMIT {{limit}}
        ) newest
    ) {_WITH_THEIR_CONTENT}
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
            SELECT thread_id, namespace, checkpoint_id, parent_id, inherited, inherited_refs,
                   0::bigint AS place, NULL::bytea AS body, NULL::int8multirange AS items,
                   NULL::bigint[] AS refs,
                   ARRAY[]::text[] AS wanted, %(channels)s::text[] AS remaining
            FROM checkpoints_checkpoint WHERE {{conditions}} ORDER BY checkpoint_id DESC LIMIT 1
        ) UNION ALL
        SELECT p.thread_id, p.namespace, p.checkpoint_id, p.parent_id, p.inherited,
               p.inherited_refs, place + 1,
               CASE WHEN filled && remaining THEN p.body END,
               CASE WHEN filled && remaining THEN p.items END,
               CASE WHEN filled && remaining THEN p.refs END,
               remaining, ARRAY(SELECT unnest(remaining) EXCEPT SELECT unnest(filled))
        FROM chain, LATERAL (
            SELECT * FROM checkpoints_checkpoint
            WHERE thread_id = chain.thread_id AND namespace = chain.namespace
              AND checkpoint_id = chain.parent_id LIMIT 1
        ) p
        WHERE cardinality(remaining) > 0 AND chain.parent_id <> chain.checkpoint_id
    ), picked AS (
        SELECT *, json_build_array(thread_id, namespace, wanted, remaining) AS details FROM chain
    ) {_WITH_THEIR_CONTENT}
"""

METADATA = documents.Place("checkpoint", "metadata")

StoredWrite = tuple[str, str, Node]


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


class Layout(NamedTuple):
    """A checkpoint whose values are serialized."""

    header: dict[str, Any]
    """The checkpoint without its values."""
    parts: dict[str, Part]

    def version(self, channel: str) -> Any:
        return self.header["channel_versions"].get(channel)


class Stored(NamedTuple):
    address: Address
    parent_id: str | None
    metadata: Any
    layout: Layout
    writes: list[tuple[str, str, Part]]
    items: Mapping[int, Content]
    """The shared items of all the checkpoints that were read with this one."""

    def decoded(self, serde: SerializerProtocol) -> CheckpointTuple:
        held = {channel: values.join(serde, part) for channel, part in self.layout.parts.items()}
        checkpoint: Any = {**self.layout.header, "channel_values": held}
        checkpoint["channel_versions"] = dict(checkpoint["channel_versions"])  # Callers edit it.
        return CheckpointTuple(
            config=self.address.config(),
            checkpoint=checkpoint,
            metadata=self.metadata,
            parent_config=self.address.at(self.parent_id).config() if self.parent_id else None,
            pending_writes=_loaded(serde, self.writes),
        )


@dataclass
class History:
    """What rebuilds a delta channel: its last whole value, if any, and the writes since."""

    seed: Node | None = None
    writes: list[StoredWrite] = field(default_factory=list)

    def resolved(self, resolver: Resolver) -> "History":
        writes = [(task_id, name, resolver.part(node)) for task_id, name, node in self.writes]
        return History(None if self.seed is None else resolver.part(self.seed), list(writes))


class Histories(NamedTuple):
    stored: dict[str, History]
    resolved: dict[str, History]
    """The same, with parts in place of item numbers."""
    items: Mapping[int, Content]

    def decoded(self, serde: SerializerProtocol) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for channel, history in self.resolved.items():
            found[channel] = {"writes": _loaded(serde, history.writes)}
            if isinstance(history.seed, bytes | tuple):
                found[channel]["seed"] = values.join(serde, history.seed)
        return found


class _Rows:
    """A statement's rows, sorted by kind. `had` are shared items that it need not fetch."""

    def __init__(self, statement: str, given: dict[str, Any], had: Mapping[int, Content]) -> None:
        self.checkpoints: dict[int, tuple[bytes, Any, list[Any]]] = {}
        self.inherited: dict[int, tuple[bytes, Any]] = {}
        self._writes: dict[int, list[tuple[Any, ...]]] = defaultdict(list)
        self._first_items: dict[tuple[str, ...], dict[int, bytes]] = defaultdict(dict)
        fetched: dict[int, Content] = {}
        self.resolver = Resolver(fetched, had)
        parameters = {**given, "had": orjson.dumps(list(had)).decode()[1:-1].join("{}")}
        rows = db.execute(statement, parameters, binary=True)
        while rows:  # Each row is let go at once, since together they may be large.
            kind, number, refs, data, details = rows.pop()
            if kind == "item":
                fetched[number] = packing.unwrap(data) if refs is None else _node(data, refs)
            elif kind == "write":
                node = unseal(data) if refs is None else _node(data, refs)
                self._writes[number].append((*orjson.loads(details), node))
            elif kind == "checkpoint":
                self.checkpoints[number] = data, refs, orjson.loads(details)
            elif kind == "inherited":
                self.inherited[number] = data, refs
            else:
                self._first_items[tuple(orjson.loads(details))][number] = unseal(data)

    def nodes(self, place: int) -> tuple[dict[str, Any], Mapping[str, Node]]:
        body, refs, details = self.checkpoints[place]
        if refs is None:
            return first_format.parts(body, self._first_items[tuple(details[:2])])
        return nodes_of(body, refs)

    def writes(self, place: int) -> list[StoredWrite]:
        """The writes that count among several runs' rows.

        These are a task's first result, and its last error or interrupt.
        """
        chosen: dict[tuple[str, int], tuple[Any, ...]] = {}
        for row in sorted(self._writes[place]):
            _, _, task_id, index, _, _ = row
            if index < 0 or (task_id, index) not in chosen:
                chosen[task_id, index] = row
        ordered = sorted(chosen.values(), key=lambda row: compat.writes_sort_key(*row[1:4]))
        return [(task_id, channel, node) for _, _, task_id, _, channel, node in ordered]


def checkpoints(
    address: Address,
    limit: int | None = 1,
    before: str | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> list[Stored]:
    """Read the checkpoints at an address, newest first."""
    documents.require_searchable(*METADATA, dict(metadata or {}))
    given = {
        **address._asdict(),
        "before": before and storable(before),
        "metadata": dumps(metadata).decode() if metadata else None,
    }
    bound = "1" if limit == 1 else "%(limit)s::bigint"  # A literal lets the plan be kept.
    statement = _CHECKPOINTS.format(conditions=_conditions(given), limit=bound)
    had = recent.items(key := (address.thread_id, "state"))
    # A subgraph's first read finds nothing, and is not worth sending all those numbers.
    rows = _Rows(
        statement, {**given, "limit": limit and max(limit, 0)}, {} if address.namespace else had
    )
    found, part = [], rows.resolver.part
    for place, (_, _, (*at, parent_id, own_metadata)) in rows.checkpoints.items():
        header, nodes = rows.nodes(place)
        layout = Layout(header, {channel: part(node) for channel, node in nodes.items()})
        writes = [(task_id, channel, part(node)) for task_id, channel, node in rows.writes(place)]
        shown = dict(documents.from_store(METADATA, own_metadata))
        found.append(Stored(Address(*at), parent_id, shown, layout, writes, rows.resolver.used))
    if limit == 1 and address.namespace == "":
        recent.keep(key, rows.resolver.used)
    return sorted(found, key=lambda stored: stored.address.checkpoint_id or "", reverse=True)


def histories(address: Address, channels: Sequence[str]) -> Histories:
    given, key = address._asdict(), (address.thread_id, "changes")
    statement = _ANCESTRY.format(conditions=_conditions(given))
    rows = _Rows(statement, {**given, "channels": list(channels)}, recent.items(key))
    found = {channel: History() for channel in channels}
    for place, (body, _, (_, _, wanted, remaining)) in sorted(rows.checkpoints.items()):
        for write in reversed(rows.writes(place)):
            found[write[1]].writes.append(write)
        if body:
            _, nodes = rows.nodes(place)
            for channel in nodes.keys() & wanted:
                found[channel].seed = nodes[channel]
        if place in rows.inherited:
            _inherit({channel: found[channel] for channel in remaining}, *rows.inherited[place])
    for history in found.values():
        history.writes.reverse()
    resolved = {channel: history.resolved(rows.resolver) for channel, history in found.items()}
    if address.namespace == "":
        recent.keep(key, rows.resolver.used)
    return Histories(found, resolved, rows.resolver.used)


def nodes_of(body: bytes, refs: Sequence[int]) -> tuple[dict[str, Any], dict[str, Node]]:
    header, packed = packing.decode(body)
    return header, {channel: packing.unpacked(node, refs) for channel, node in packed.items()}


def as_inheritance(found: Mapping[str, History]) -> tuple[bytes, list[int]]:
    refs, packed = packing.Refs(), {}
    for channel, history in found.items():
        seed = None if history.seed is None else refs.packed(history.seed)
        writes = [(task_id, refs.packed(node)) for task_id, _, node in history.writes]
        packed[channel] = seed, writes
    return packing.encode(packed), refs.numbers


def _inherit(unfinished: Mapping[str, History], inherited: bytes, refs: Any) -> None:
    found: dict[str, Any]
    if first_format.is_inheritance(inherited):
        found = first_format.inheritance(inherited)
    else:
        found = {
            channel: (
                packing.unpacked(seed, refs),
                [(task_id, channel, packing.unpacked(node, refs)) for task_id, node in writes],
            )
            for channel, (seed, writes) in packing.decode(inherited).items()
        }
    for channel in unfinished.keys() & found.keys():
        unfinished[channel].seed, writes = found[channel]
        unfinished[channel].writes.extend(reversed(writes))


def _conditions(given: Mapping[str, Any]) -> str:
    used = [_CONDITIONS[name] for name, value in given.items() if value is not None]
    return " AND ".join(used) or "true"


def _node(data: bytes, refs: Sequence[int]) -> Any:
    return packing.unpacked(packing.decode(data), refs)


def _loaded(serde: SerializerProtocol, writes: Iterable[Any]) -> list[tuple[str, str, Any]]:
    return [(task_id, channel, values.join(serde, part)) for task_id, channel, part in writes]
