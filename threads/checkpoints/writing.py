"""Writes. Any number of checkpoints and task results go in one fenced statement."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

import orjson

from agentserver import db
from agentserver.db import encryption
from agentserver.db.encryption import documents
from agentserver.encoding import dumps
from threads.checkpoints import chunks, packing, reading, values
from threads.checkpoints.fence import Fence
from threads.checkpoints.items import Placer
from threads.checkpoints.known import Known
from threads.checkpoints.reading import Address, Layout
from threads.checkpoints.values import Appended, Part, Shape

NO_RUN = UUID(int=0)
UNFENCED = Fence(NO_RUN, "SELECT 1", {})

_WORTH_A_READ_BYTES = 4096
_LARGE_PIECE_BYTES = 4096
_MOST_TRIES = 5

# Sent twice, it changes nothing. It stores nothing if an item that it builds on has been deleted.
# The two locks wait for a deletion of items that is under way, and then see it.
# The rows come as JSON, and name their part of one binary parameter, which nothing need parse.
_STORE = """
    WITH fence AS MATERIALIZED ({fence}),
    allowed AS MATERIALIZED (
        SELECT FROM fence WHERE NOT EXISTS (
            SELECT FROM json_to_recordset(%(reused)s::json) AS given (
                thread_id text, numbers bigint[]
            ) WHERE cardinality(numbers) > (
                SELECT count(*) FROM unnest(numbers) wanted, LATERAL (
                    SELECT FROM checkpoints_shareditem
                    WHERE thread_id = given.thread_id AND number = wanted AND (
                        SELECT pg_advisory_xact_lock_shared(hashtextextended(given.thread_id, 1))
                    ) IS NOT NULL
                    LIMIT 1 FOR KEY SHARE
                ) found
            )
        )
    ),
    checkpoints AS (
        INSERT INTO checkpoints_checkpoint
            (thread_id, namespace, checkpoint_id, parent_id, run_id, metadata, body, refs, filled)
        SELECT thread_id, namespace, checkpoint_id, parent_id, run_id, metadata,
               substr(%(data)s::bytea, at, size), refs, filled
        FROM json_to_recordset(%(checkpoints)s::json) AS given (
            thread_id text, namespace text, checkpoint_id text, parent_id text, run_id uuid,
            metadata jsonb, at integer, size integer, refs bigint[], filled text[]
        ) WHERE EXISTS (TABLE allowed)
        ON CONFLICT (thread_id, namespace, checkpoint_id) DO UPDATE
        SET parent_id = excluded.parent_id, metadata = excluded.metadata, body = excluded.body,
            items = NULL, refs = excluded.refs, filled = excluded.filled
    ),
    items AS (
        INSERT INTO checkpoints_shareditem (thread_id, number, data, refs, digest)
        SELECT thread_id, number, substr(%(data)s::bytea, at, size), refs, digest
        FROM json_to_recordset(%(items)s::json) AS given (
            thread_id text, number bigint, at integer, size integer, refs bigint[], digest text
        ) WHERE EXISTS (TABLE allowed)
        ON CONFLICT (thread_id, number) DO NOTHING
    ),
    writes AS (
        INSERT INTO checkpoints_write (thread_id, namespace, checkpoint_id, task_id, index, run_id,
                                       task_path, channel, data, tree, refs)
        SELECT thread_id, namespace, checkpoint_id, task_id, index, run_id, task_path, channel,
               CASE WHEN refs IS NULL THEN substr(%(data)s::bytea, at, size) END,
               CASE WHEN refs IS NOT NULL THEN substr(%(data)s::bytea, at, size) END, refs
        FROM json_to_recordset(%(writes)s::json) AS given (
            thread_id text, namespace text, checkpoint_id text, task_id text, index integer,
            run_id uuid, task_path text, channel text, at integer, size integer, refs bigint[]
        ) WHERE EXISTS (TABLE allowed)
        ON CONFLICT (thread_id, namespace, checkpoint_id, task_id, index, run_id) DO UPDATE
        SET id = excluded.id, task_path = excluded.task_path, data = excluded.data
        WHERE excluded.index < 0
    )
    SELECT EXISTS (TABLE allowed) FROM fence
"""
_FIND = """
    SELECT wanted, number FROM unnest(string_to_array(%(digests)s, ' ')) wanted, LATERAL (
        SELECT number FROM checkpoints_shareditem
        WHERE thread_id = %(thread_id)s AND digest = wanted LIMIT 1
    ) found
"""

Row = dict[str, Any]


@dataclass(frozen=True)
class NewCheckpoint:
    address: Address
    parent_id: str | None
    run_id: UUID
    metadata: Mapping[str, Any]
    header: dict[str, Any]
    changed: Mapping[str, Part | Appended | None]
    unchanged: Mapping[str, Any]
    """Serialized only if the parent turns out not to hold the same version."""
    splitter: values.Splitter


@dataclass(frozen=True)
class NewWrites:
    address: Address
    task_id: str
    task_path: str
    writes: Sequence[tuple[int, str, Part]]
    """One with a negative index may be replaced later, so it is one piece and shares nothing."""


Change = NewCheckpoint | NewWrites


def store(
    changes: Sequence[Change],
    fence: Fence = UNFENCED,
    known: Known | None = None,
    send: Callable[..., Any] = db.call,
) -> None:
    """Store a batch of changes, and add them to what is known."""
    known = known or Known()
    for _ in range(_MOST_TRIES):
        batch = _Batch(changes, fence, known, send)
        if batch.find_large_pieces():
            batch = _Batch(changes, fence, known, send)
        if batch.commit():
            return
        known.forget_items()  # The thread was pruned or deleted under this writer.
    raise LookupError("The thread's items keep being deleted while a checkpoint is stored")


class _Batch:
    def __init__(
        self, changes: Sequence[Change], fence: Fence, known: Known, send: Callable[..., Any]
    ) -> None:
        self._fence, self._known, self._send = fence, known, send
        self._checkpoints: dict[Address, Row] = {}
        self._writes: dict[tuple[Address, str, int], Row] = {}
        self._layouts: dict[Address, Layout] = {}
        self._placers: dict[str | None, Placer] = {}
        self._data = bytearray()
        for change in changes:
            if isinstance(change, NewCheckpoint):
                self._add_checkpoint(change)
            else:
                self._add_writes(change)
        self._digests = {
            number: encryption.digest(content)[:32]
            for placer in self._placers.values()
            for content, number in placer.added.items()
            if isinstance(content, bytes) and len(content) >= _LARGE_PIECE_BYTES
        }

    def find_large_pieces(self) -> bool:
        """Whether the thread turns out to hold some, where no checkpoint that was read has them.

        An object that holds the whole state, given to a subgraph at each turn, is such a case.
        """
        found = False
        for thread_id, placer in self._placers.items():
            large = {
                self._digests[n]: piece for piece, n in placer.added.items() if n in self._digests
            }
            if sum(map(len, large.values())) > chunks.LONGEST_UNCUT:
                wanted = {"thread_id": thread_id, "digests": " ".join(large)}
                rows = self._send(db.execute, _FIND, wanted)
                placer.pool.learn({number: large[digest] for digest, number in rows})
                found = found or bool(rows)
        return found

    def commit(self) -> bool:
        """False if an item that the batch refers to is gone, and so nothing was stored."""
        items = list(self._new_items())
        checkpoints, writes = list(self._checkpoints.values()), list(self._writes.values())
        parameters = {
            **self._fence.parameters,
            "checkpoints": dumps(checkpoints).decode(),
            "items": orjson.dumps(items).decode(),
            "writes": dumps(writes).decode(),
            "reused": orjson.dumps(self._reused([*checkpoints, *writes, *items])).decode(),
            "data": self._data,
        }
        statement = _STORE.format(fence=self._fence.statement)
        if not (answer := self._send(db.execute, statement, parameters)):
            raise self._fence.lost()
        if not answer[0][0]:
            return False
        for placer in self._placers.values():
            placer.pool.learn({number: content for content, number in placer.added.items()})
        for address, layout in self._layouts.items():
            self._known.remember(address, layout)
        return True

    def _add_writes(self, new: NewWrites) -> None:
        for index, channel, part in new.writes:
            key = (new.address, new.task_id, index)
            if index >= 0 and key in self._writes:
                continue
            node = part if index < 0 else self._placer(new.address, [part]).place(part)
            self._writes[key] = new.address._asdict() | {
                "task_id": new.task_id,
                "index": index,
                "run_id": self._fence.run_id,
                "task_path": new.task_path,
                "channel": channel,
                **(
                    self._bytes(encryption.seal(node))
                    if isinstance(node, bytes)
                    else self._tree(node)
                ),
            }

    def _add_checkpoint(self, new: NewCheckpoint) -> None:
        layout = self._layouts[new.address] = _lay_out(new, self._parent(new))
        placer, refs = self._placer(new.address, layout.parts.values()), packing.Refs()
        packed = {name: refs.packed(placer.place(part)) for name, part in layout.parts.items()}
        self._checkpoints[new.address] = new.address._asdict() | {
            "parent_id": new.parent_id,
            "run_id": new.run_id,
            "metadata": documents.to_store(reading.METADATA, dict(new.metadata)),
            **self._bytes(packing.encode((new.header, packed))),
            "refs": refs.numbers,
            "filled": list(packed),
        }

    def _new_items(self) -> Iterable[Row]:
        for thread_id, placer in self._placers.items():
            for content, number in placer.added.items():
                stored = (
                    self._bytes(packing.wrap(content))
                    if isinstance(content, bytes)
                    else self._tree(content)
                )
                yield {
                    "thread_id": thread_id,
                    "number": number,
                    "digest": self._digests.get(number),
                    **stored,
                }

    def _reused(self, rows: list[Row]) -> list[Row]:
        """The stored items that these rows name. While a group is stored, so are its members."""
        named: dict[str | None, set[int]] = {thread_id: set() for thread_id in self._placers}
        for row in rows:
            if row.get("refs"):
                named[row["thread_id"]].update(row["refs"])
        return [
            {
                "thread_id": thread_id,
                "numbers": list(named[thread_id].difference(placer.added.values())),
            }
            for thread_id, placer in self._placers.items()
        ]

    def _tree(self, node: packing.Node) -> Row:
        refs = packing.Refs()
        return {**self._bytes(packing.encode(refs.packed(node))), "refs": refs.numbers}

    def _bytes(self, data: bytes) -> Row:
        at = len(self._data) + 1
        self._data += data
        return {"at": at, "size": len(data)}

    def _parent(self, new: NewCheckpoint) -> Layout | None:
        if new.parent_id is None:
            return None
        address = new.address.at(new.parent_id)
        return self._layouts.get(address) or self._known.layout(address) or self._read(address)

    def _placer(self, address: Address, parts: Iterable[Part]) -> Placer:
        if address.thread_id not in self._placers:
            self._placers[address.thread_id] = Placer(self._known.pool(address))
        placer = self._placers[address.thread_id]
        # A writer outside a run starts out knowing nothing that it could share.
        if not placer.pool.is_informed and sum(map(values.size, parts)) > _WORTH_A_READ_BYTES:
            _ = self._read(Address(*address[:2])) or self._read(Address(address.thread_id, ""))
        return placer

    def _read(self, address: Address) -> Layout | None:
        stored = next(iter(self._send(reading.checkpoints, address)), None)
        self._known.read(address, stored)
        return stored.layout if stored else None


def _lay_out(new: NewCheckpoint, parent: Layout | None) -> Layout:
    parts, inherited = {}, parent.parts if parent else {}
    for channel, version in new.header["channel_versions"].items():
        part = new.changed.get(channel)
        if channel not in new.changed:
            if parent and version == parent.version(channel):
                part = inherited.get(channel)
            elif channel in new.unchanged:
                part = new.splitter.channel(new.unchanged[channel])
        if isinstance(part, Appended):
            part = Shape.LIST, *_start(channel, inherited.get(channel), part.kept), *part.elements
        if part is not None:
            parts[channel] = part
    return Layout(new.header, parts)


def _start(channel: str, before: Part | None, length: int) -> tuple[Part, ...]:
    elements = before[1:] if isinstance(before, tuple) and before[0] == Shape.LIST else ()
    if len(elements) < length:
        raise LookupError(f"The parent checkpoint lacks the start of channel {channel!r}")
    return elements[:length]
