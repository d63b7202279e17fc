"""Writes. Any number of checkpoints and task results go in one fenced statement."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any
from uuid import UUID

import orjson
from django.db import IntegrityError, connection, transaction
from langgraph.checkpoint.serde.base import SerializerProtocol
from psycopg.errors import UniqueViolation

from agentserver import db
from agentserver.db.encryption import seal
from agentserver.encoding import dumps
from threads.checkpoints import reading, values
from threads.checkpoints.fence import Fence
from threads.checkpoints.layout import LANE_BITS, Layout
from threads.checkpoints.reading import Address

NO_RUN = UUID(int=0)
UNFENCED = Fence(NO_RUN, "SELECT 1", {})

# Sent twice, it changes nothing: a checkpoint that is already there brings no items.
# The rows come as JSON, and name their part of one binary parameter, which nothing need parse.
# Items go in ascending order, so two writers never deadlock; the later one gets a unique violation.
_STORE = """
    WITH fence AS MATERIALIZED ({fence}),
    checkpoints AS (
        INSERT INTO checkpoints_checkpoint AS old
            (thread_id, namespace, checkpoint_id, parent_id, run_id, metadata, body, items, filled)
        SELECT thread_id, namespace, checkpoint_id, parent_id, run_id, metadata,
               substr(%(data)s::bytea, at, size), items, filled
        FROM json_to_recordset(%(checkpoints)s::json) AS given (
            thread_id text, namespace text, checkpoint_id text, parent_id text, run_id uuid,
            metadata jsonb, at integer, size integer, items int8multirange, filled text[]
        ) WHERE EXISTS (SELECT FROM fence)
        ON CONFLICT (thread_id, namespace, checkpoint_id) DO UPDATE
        SET parent_id = excluded.parent_id, metadata = excluded.metadata, body = excluded.body,
            items = excluded.items, filled = excluded.filled
        WHERE (old.body, old.metadata) <> (excluded.body, excluded.metadata)
        RETURNING thread_id, namespace, checkpoint_id
    ),
    items AS (
        INSERT INTO checkpoints_item (thread_id, namespace, number, data)
        SELECT thread_id, namespace, number, substr(%(data)s::bytea, at, size)
        FROM json_to_recordset(%(items)s::json) AS given (
            thread_id text, namespace text, checkpoint_id text, number bigint,
            at integer, size integer
        ) JOIN checkpoints USING (thread_id, namespace, checkpoint_id)
        ORDER BY 1, 2, 3
    ),
    writes AS (
        INSERT INTO checkpoints_write
            (thread_id, namespace, checkpoint_id, task_id, index, run_id, task_path, channel, data)
        SELECT thread_id, namespace, checkpoint_id, task_id, index, run_id, task_path, channel,
               substr(%(data)s::bytea, at, size)
        FROM json_to_recordset(%(writes)s::json) AS given (
            thread_id text, namespace text, checkpoint_id text, task_id text, index integer,
            run_id uuid, task_path text, channel text, at integer, size integer
        ) WHERE EXISTS (SELECT FROM fence)
        ON CONFLICT (thread_id, namespace, checkpoint_id, task_id, index, run_id) DO UPDATE
        SET id = excluded.id, task_path = excluded.task_path, data = excluded.data
        WHERE excluded.index < 0
    )
    SELECT true FROM fence
"""
_LANE_LENGTHS = f"""
    SELECT number >> {LANE_BITS}, (max(number) & {2**LANE_BITS - 1}) + 1 FROM checkpoints_item
    WHERE thread_id = %(thread_id)s AND namespace = %(namespace)s GROUP BY 1
"""

Row = dict[str, Any]


@dataclass(frozen=True)
class NewCheckpoint:
    address: Address
    parent_id: str | None
    run_id: UUID
    metadata: Mapping[str, Any]
    header: dict[str, Any]
    changed: Mapping[str, values.Pieces | None]
    unchanged: Mapping[str, Any]
    """Serialized only if the parent turns out not to hold the same version."""
    serde: SerializerProtocol


@dataclass(frozen=True)
class NewWrites:
    address: Address
    task_id: str
    task_path: str
    writes: Sequence[tuple[int, str, bytes]]


Change = NewCheckpoint | NewWrites


def store(
    changes: Sequence[Change],
    fence: Fence = UNFENCED,
    known: Callable[[Address], Layout | None] = lambda _: None,
    send: Callable[..., Any] = db.call,
) -> dict[Address, Layout]:
    """Store a batch of changes, and give the layouts of its checkpoints."""
    renumber = False
    while True:
        batch = _Batch(fence, known, send, renumber)
        for change in changes:
            batch.add(change)
        try:
            batch.commit()
        except IntegrityError as error:
            if not isinstance(error.__cause__, UniqueViolation):
                raise
            renumber = True  # A fork took these item numbers first.
        else:
            return batch.layouts


class _Batch:
    def __init__(
        self,
        fence: Fence,
        known: Callable[[Address], Layout | None],
        send: Callable[..., Any],
        renumber: bool,
    ) -> None:
        self._fence, self._known, self._send, self._renumber = fence, known, send, renumber
        self._checkpoints: dict[Address, Row] = {}
        self._items: list[Row] = []
        self._writes: dict[tuple[Address, str, int], Row] = {}
        self._lane_lengths: dict[tuple[str | None, ...], dict[int, int]] = {}
        self._data: list[bytes] = []
        self._size = 0
        self.layouts: dict[Address, Layout] = {}

    def add(self, change: Change) -> None:
        if isinstance(change, NewCheckpoint):
            self._add_checkpoint(change)
        else:
            self._add_writes(change)

    def commit(self) -> None:
        statement = _STORE.format(fence=self._fence.statement)
        parameters = {
            **self._fence.parameters,
            "checkpoints": dumps(list(self._checkpoints.values())).decode(),
            "items": orjson.dumps(self._items).decode(),
            "writes": dumps(list(self._writes.values())).decode(),
            "data": b"".join(self._data),
        }
        savepoint = connection.in_atomic_block and self._items
        with transaction.atomic() if savepoint else nullcontext():
            if not self._send(db.execute, statement, parameters):
                raise self._fence.lost()

    def _add_writes(self, new: NewWrites) -> None:
        for index, channel, data in new.writes:
            key = (new.address, new.task_id, index)
            if index < 0 or key not in self._writes:
                self._writes[key] = new.address._asdict() | {
                    "task_id": new.task_id,
                    "index": index,
                    "run_id": self._fence.run_id,
                    "task_path": new.task_path,
                    "channel": channel,
                    **self._sealed(data),
                }

    def _add_checkpoint(self, new: NewCheckpoint) -> None:
        parent, key = self._parent(new), new.address._asdict()
        layout = Layout(new.header, lane_lengths=self._lanes(new.address, parent))
        for number, data in _lay_out(new, layout, parent):
            self._items.append({**key, "number": number, **self._sealed(data)})
        self.layouts[new.address] = layout
        self._checkpoints[new.address] = key | {
            "parent_id": new.parent_id,
            "run_id": new.run_id,
            "metadata": new.metadata,
            **self._sealed(layout.pack()),
            "items": layout.multirange(),
            "filled": list(layout.places),
        }

    def _sealed(self, data: bytes) -> Row:
        self._data.append(sealed := seal(data))
        at, self._size = self._size + 1, self._size + len(sealed)
        return {"at": at, "size": len(sealed)}

    def _parent(self, new: NewCheckpoint) -> Layout:
        if new.parent_id is None:
            return Layout()
        address = new.address.at(new.parent_id)
        if layout := self.layouts.get(address) or self._known(address):
            return layout
        for stored in self._send(reading.checkpoints, address):
            stored.layout.learn(stored.items)
            return stored.layout
        return Layout()

    def _lanes(self, address: Address, parent: Layout) -> dict[int, int]:
        """One count for all of the batch's checkpoints in a namespace."""
        if (lengths := self._lane_lengths.get(address[:2])) is None:
            rows = self._renumber and self._send(db.execute, _LANE_LENGTHS, address._asdict())
            lengths = self._lane_lengths[address[:2]] = dict(rows or ())
        for lane, length in parent.lane_lengths.items():
            lengths[lane] = max(length, lengths.get(lane, 0))
        return lengths


def _lay_out(new: NewCheckpoint, layout: Layout, parent: Layout) -> Iterator[tuple[int, bytes]]:
    for channel, version in new.header["channel_versions"].items():
        pieces = new.changed.get(channel)
        if channel not in new.changed:
            if version == parent.version(channel):
                layout.carry(channel, parent)
            elif channel in new.unchanged:
                pieces = values.split(new.serde, new.unchanged[channel])
        if pieces is not None:
            yield from layout.place(channel, pieces, parent).items()
