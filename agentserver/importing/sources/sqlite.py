"""The file of LangGraph's stock SQLite saver, and of its store."""

import json
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from agentserver import compat
from agentserver.importing.sources import javascript
from agentserver.importing.sources.base import (
    History,
    Item,
    Key,
    Saved,
    Source,
    SourceError,
    Write,
)
from agentserver.importing.sources.codec import Codec, JsonText
from agentserver.importing.sources.postgres import PAGE, stock_item

_AT_KEY = "WHERE thread_id = ? AND checkpoint_id = ? AND checkpoint_ns = ?"


class SqliteSource(Source):
    def __init__(self, path: Path, codec: Codec) -> None:
        self._path, self._codec = path.resolve(), codec
        self.name = f"the file {self._path}"
        self._columns = {
            table: {name for (name,) in self._rows("SELECT name FROM pragma_table_info(?)", table)}
            for table in ("checkpoints", "writes", "store")
        }
        self._has_saver = all(
            "checkpoint_ns" in self._columns[t] for t in ("checkpoints", "writes")
        )
        self._has_store = {"prefix", "key", "value"} <= self._columns["store"]
        if not (self._has_saver or self._has_store):
            raise SourceError(f"There are no tables of LangGraph's saver or store in {self.name}.")

    def count_threads(self) -> int:
        if not self._has_saver:
            return 0
        return self._rows("SELECT count(DISTINCT thread_id) FROM checkpoints")[0][0]

    def thread_ids(self) -> Iterator[str]:
        after, last = ">=", ""
        while self._has_saver and (
            rows := self._rows(
                f"""SELECT DISTINCT thread_id FROM checkpoints WHERE thread_id {after} ?
                    ORDER BY 1 LIMIT {PAGE}""",
                last,
            )
        ):
            yield from (found for (found,) in rows)
            after, last = ">", rows[-1][0]

    @contextmanager
    def history(self, thread_id: str) -> Iterator[History]:
        with self._snapshot() as connection:
            paths = "task_path" in self._columns["writes"]
            yield _SqliteHistory(connection, thread_id, self._codec, paths)

    def items(self) -> Iterator[Item]:
        after, last = ">=", ("", "")
        while self._has_store and (
            rows := self._rows(
                f"""SELECT * FROM store WHERE (prefix, key) {after} (?, ?)
                    ORDER BY prefix, key LIMIT {PAGE}""",
                *last,
            )
        ):
            for row in rows:
                yield stock_item({**row, "value": json.loads(row["value"])})
                after, last = ">", (row["prefix"], row["key"])

    def size(self) -> int:
        return sum(each.stat().st_size for each in (self._path, self._log) if each.exists())

    def close(self) -> None:
        """No connection outlasts its snapshot."""

    @property
    def _log(self) -> Path:
        return self._path.with_name(f"{self._path.name}-wal")

    @contextmanager
    def _snapshot(self) -> Iterator[sqlite3.Connection]:
        # A reader makes two files beside the database, unless it is told that nobody writes.
        is_frozen = not (os.access(self._path.parent, os.W_OK) or self._log.exists())
        uri = f"{self._path.as_uri()}?mode=ro&immutable={is_frozen:d}"
        try:
            with closing(sqlite3.connect(uri, 30, uri=True, check_same_thread=False)) as connection:
                connection.row_factory = sqlite3.Row
                connection.execute("BEGIN")
                yield connection
        except sqlite3.Error as error:
            raise SourceError(f"{self._path} cannot be read: {error}") from None

    def _rows(self, statement: str, *parameters: Any) -> list[Any]:
        with self._snapshot() as connection:
            return connection.execute(statement, parameters).fetchall()


class _SqliteHistory(History):
    def __init__(
        self, connection: sqlite3.Connection, thread_id: str, codec: Codec, paths: bool
    ) -> None:
        super().__init__()
        self._connection, self._thread_id, self._codec = connection, thread_id, codec
        self._path = "task_path" if paths else "''"
        outline = self._rows(
            """SELECT checkpoint_id, checkpoint_ns, length(checkpoint) FROM checkpoints
               WHERE thread_id = ?"""
        )
        self._keys = sorted(Key(*row[:2]) for row in outline)
        self._largest = max((row[2] or 0 for row in outline), default=0)
        # Only errors, interrupts and answers, whose numbers are negative, are ever written again.
        writes = self._rows(
            """SELECT CASE WHEN idx < 0 THEN value END FROM writes WHERE thread_id = ?
               ORDER BY checkpoint_ns, checkpoint_id, task_id, idx"""
        )
        self.version = self._keys, [value for (value,) in writes]

    @property
    def keys(self) -> list[Key]:
        return self._keys

    @property
    def largest_bytes(self) -> int:
        return self._largest

    def _read(self, keys: Sequence[Key]) -> list[Saved]:
        return list(map(self._saved, keys))

    def _saved(self, key: Key) -> Saved:
        ((parent_id, kind, blob, metadata),) = self._rows(
            f"SELECT parent_checkpoint_id, type, checkpoint, metadata FROM checkpoints {_AT_KEY}",
            *key,
        )
        rows = self._rows(
            f"SELECT {self._path}, task_id, idx, channel, type, value FROM writes {_AT_KEY}", *key
        )
        load = self._codec.loads_typed
        writes = [Write(row[0] or "", row[1], row[2], row[3], load(row[4:])) for row in rows]
        if isinstance(text := load((kind, blob)), JsonText):
            parsed = json.loads(text.content)
            checkpoint = parsed if javascript.wrote(parsed) else self._codec.python_json(text)
        else:
            checkpoint = text
        saved = Saved(key, parent_id, checkpoint, json.loads(metadata or "{}"), writes)
        javascript.settle(saved, self._codec)
        if compat.keeps_sends_apart(checkpoint):
            compat.adopt_sends(checkpoint, [])
        return saved

    def _rows(self, statement: str, *parameters: Any) -> list[Any]:
        return self._connection.execute(statement, (self._thread_id, *parameters)).fetchall()
