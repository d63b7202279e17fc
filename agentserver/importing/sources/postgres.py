"""The tables of LangGraph's stock PostgreSQL saver and store."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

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
    moment,
)
from agentserver.importing.sources.codec import Codec

PAGE = 200

_UNKNOWN = "1970-01-01"
_SAVER_TABLES = ("checkpoints", "checkpoint_blobs", "checkpoint_writes")
_TABLES = (*_SAVER_TABLES, "store", "thread", "runs", "assistant", "assistant_versions", "crons")
_COLUMNS = """
    SELECT name, attname::text, atttypid::regtype::text FROM unnest(%s::text[]) name, pg_attribute
    WHERE attrelid = to_regclass(name) AND attnum > 0 AND NOT attisdropped
"""
# Only errors, interrupts and answers, whose numbers are negative, are ever written again.
_OUTLINE = """
    SELECT (
        SELECT json_agg(ARRAY[checkpoint_id, checkpoint_ns]) FROM checkpoints
        WHERE thread_id = %(thread)s
    ), greatest(
        (SELECT max(octet_length(blob)) FROM checkpoint_blobs WHERE thread_id = %(thread)s),
        (SELECT max(pg_column_size(checkpoint)) FROM checkpoints WHERE thread_id = %(thread)s),
        max(octet_length(blob)), 0
    ), count(*), sum(hashtext(encode(blob, 'base64'))) FILTER (WHERE idx < 0)
    FROM checkpoint_writes WHERE thread_id = %(thread)s
"""
# OFFSET 0 keeps each subquery an index lookup, whatever the planner believes about table sizes.
_AT_KEYS = """
    SELECT id, ns, found.* FROM unnest(%(ids)s::text[], %(namespaces)s::text[]) AS given (id, ns),
    LATERAL (
        SELECT {columns} FROM {table}
        WHERE thread_id = %(thread)s AND checkpoint_ns = ns AND checkpoint_id = id OFFSET 0
    ) found
"""
_BLOBS = """
    SELECT given.*, found.*
    FROM unnest(%s::text[], %s::text[], %s::text[]) AS given (ns, name, number), LATERAL (
        SELECT type, blob FROM checkpoint_blobs
        WHERE thread_id = %s AND checkpoint_ns = ns AND channel = name AND version = number OFFSET 0
    ) found WHERE type <> 'empty'
"""
_ITEMS = f"""
    SELECT to_jsonb(store) FROM store WHERE ({{path}}, key) {{after}} (%s, %s)
    ORDER BY {{path}}, key LIMIT {PAGE}
"""

Connection = psycopg.Connection[tuple[Any, ...]]


class Database:
    """Connections to the source, on which every transaction is read-only."""

    def __init__(self, uri: str) -> None:
        self._uri = re.sub(r"^postgres(ql)?\+\w+:", "postgresql:", uri)  # SQLAlchemy's spelling.
        self._idle: SimpleQueue[Connection] = SimpleQueue()
        self._given = _parsed(self._uri)
        self.columns: dict[str, dict[str, str]] = defaultdict(dict)
        with self.snapshot() as connection:
            info = connection.info
            ((schema,),) = connection.execute("SELECT current_schema()")
            self.name = f"the database {info.dbname} at {info.host}:{info.port}, schema {schema}"
            for table, column, kind in connection.execute(_COLUMNS, [list(_TABLES)]):
                self.columns[table][column] = kind

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """A connection that sees one moment. It is held briefly, so as not to hold up VACUUM."""
        try:
            connection = self._connection()
            try:
                yield connection
            finally:
                connection.rollback()
                self._idle.put(connection)
        except (psycopg.OperationalError, psycopg.ProgrammingError) as error:
            raise SourceError(f"The source cannot be read: {error}".strip()) from None

    def rows(self, statement: Any, *parameters: Any) -> list[tuple[Any, ...]]:
        with self.snapshot() as connection:
            return connection.execute(statement, parameters).fetchall()

    def close(self) -> None:
        while not self._idle.empty():
            self._idle.get().close()

    def _connection(self) -> Connection:
        try:
            return self._idle.get_nowait()
        except Empty:
            defaults = {"connect_timeout": 15, "application_name": "agentserver import"}
            given: dict[str, Any] = {**defaults, **self._given, "client_encoding": "UTF8"}
            # Nothing is prepared, since the address may be a pooler's.
            connection = psycopg.connect(**given, prepare_threshold=None)
            connection.read_only = True
            connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            return connection


def _parsed(uri: str) -> dict[str, Any]:
    """The URI's parts. If it is misread, errors would show a part of its password as the host."""
    login = uri.partition("://")[2].rpartition("@")[0]
    try:
        if not re.search("[@/]", login):
            return conninfo_to_dict(uri)
    except psycopg.Error:
        pass
    raise SourceError(
        "SOURCE is not a valid PostgreSQL URI. Percent-encode any @, / or % in its user and "
        "password, and any @ after them. Or leave the password out and set PGPASSWORD."
    )


class PostgresSource(Source):
    def __init__(self, database: Database, codec: Codec) -> None:
        self._database, self._codec, self.name = database, codec, database.name
        columns = database.columns
        self._has_saver = all(columns[table] for table in _SAVER_TABLES)
        self._path = "namespace_path" if "namespace_path" in columns["store"] else "prefix"
        self._has_store = {self._path, "key", "value"} <= columns["store"].keys()
        if not (self._has_saver or self._has_store):
            raise SourceError(
                f"There are no tables of LangGraph's saver or store in {self.name}. For another "
                "schema, add ?options=-csearch_path%3DNAME. For an Agent Server, give its URL."
            )
        if self._has_saver and columns["checkpoints"].get("checkpoint_id") != "text":
            raise SourceError(
                f"The checkpoints in {self.name} are not laid out as PostgresSaver does it. If a "
                "server wrote them, give that server's URL."
            )

    def count_threads(self) -> int:
        if not self._has_saver:
            return 0
        return self._database.rows("SELECT count(DISTINCT thread_id) FROM checkpoints")[0][0]

    def thread_ids(self) -> Iterator[str]:
        return self._ids("checkpoints", "thread_id") if self._has_saver else iter(())

    @contextmanager
    def history(self, thread_id: str) -> Iterator["PostgresHistory"]:
        has_paths = "task_path" in self._database.columns["checkpoint_writes"]
        with self._database.snapshot() as connection:
            yield PostgresHistory(connection, thread_id, self._codec, has_paths)

    def items(self) -> Iterator[Item]:
        after, last = ">=", ("", "")
        while self._has_store and (
            rows := self._database.rows(_ITEMS.format(path=self._path, after=after), *last)
        ):
            for (row,) in rows:
                yield stock_item(row)
                after, last = ">", (row[self._path], row["key"])

    def size(self) -> int:
        tables = [*_SAVER_TABLES, "store"]
        statement = "SELECT sum(pg_total_relation_size(to_regclass(t))) FROM unnest(%s::text[]) t"
        return int(self._database.rows(statement, tables)[0][0])

    def close(self) -> None:
        self._database.close()

    def _ids(self, table: str, column: str, condition: str = "true") -> Iterator[str]:
        after, last = ">=", ""
        while rows := self._database.rows(
            f"""SELECT DISTINCT {column} FROM {table} WHERE {column} {after} %s AND {condition}
                ORDER BY 1 LIMIT {PAGE}""",
            last,
        ):
            yield from (found for (found,) in rows)
            after, last = ">", rows[-1][0]


def stock_item(row: dict[str, Any]) -> Item:
    """A row of the stock stores' table, whose older versions have no time to live."""
    is_pythons = "prefix" in row
    return Item(
        namespace=tuple(
            row["prefix"].split(".") if is_pythons else row["namespace_path"].split(":")
        ),
        key=row["key"],
        value=row["value"],
        created_at=moment(row["created_at"] or _UNKNOWN),
        updated_at=moment(row["updated_at"] or _UNKNOWN),
        ttl_minutes=row.get("ttl_minutes"),
        expires_at=moment(row["expires_at"]) if row.get("expires_at") else None,
    )


class PostgresHistory(History):
    def __init__(self, connection: Connection, thread_id: str, codec: Codec, paths: bool) -> None:
        super().__init__()
        self.connection, self._thread_id, self._codec = connection, thread_id, codec
        self._path = "task_path" if paths else "''"
        ((keys, self._largest, *writes),) = connection.execute(_OUTLINE, {"thread": thread_id})
        self._keys = sorted(Key(*key) for key in keys or ())
        self.version = self._keys, writes
        self._blobs: dict[tuple[str, str, str], Any] = {}

    @property
    def keys(self) -> list[Key]:
        return self._keys

    @property
    def largest_bytes(self) -> int:
        return self._largest

    def _read(self, keys: Sequence[Key]) -> list[Saved]:
        writes = self._writes(keys)
        rows = self._at(keys, "checkpoints", "parent_checkpoint_id, checkpoint, metadata")
        page = [Saved(key, row[0], row[1], row[2], writes[key]) for key, row in rows]
        wanted = {place for saved in page for place in _places(saved)}
        # A value that has not changed stays the same object, and so is not cut again.
        blobs = {place: self._blobs[place] for place in wanted & self._blobs.keys()}
        if missing := wanted - blobs.keys():
            given = [*map(list, zip(*missing, strict=True)), self._thread_id]
            for *place, kind, blob in self.connection.execute(_BLOBS, given, binary=True):
                blobs[tuple(place)] = self._codec.loads_typed((kind, blob))
        self._blobs = blobs
        for saved in page:
            held = {place[1]: blobs[place] for place in _places(saved) if place in blobs}
            inline = saved.checkpoint.get("channel_values") or {}
            saved.checkpoint["channel_values"] = {**inline, **held}
            javascript.settle(saved, self._codec)
            is_old = compat.keeps_sends_apart(saved.checkpoint) and not saved.is_javascript
            if saved.parent_id and is_old:
                parent = Key(saved.parent_id, saved.key.namespace)
                before = sorted(self._writes([parent])[parent], key=lambda write: write[:3])
                compat.adopt_sends(saved.checkpoint, [write[3:] for write in before])
        return page

    def _writes(self, keys: Sequence[Key]) -> dict[Key, list[Write]]:
        found = defaultdict(list)
        columns = f"{self._path}::text, task_id, idx, channel, type, blob"
        for key, (path, task, number, channel, *value) in self._at(
            keys, "checkpoint_writes", columns
        ):
            loaded = self._codec.loads_typed((value[0], value[1]))
            found[key].append(Write(path, task, number, channel, loaded))
        return found

    def _at(self, keys: Sequence[Key], table: str, columns: str) -> list[tuple[Key, Any]]:
        ids, namespaces = map(list, zip(*keys, strict=True))
        given = {"thread": self._thread_id, "ids": ids, "namespaces": namespaces}
        statement: Any = _AT_KEYS.format(table=table, columns=columns)
        rows = self.connection.execute(statement, given, binary=True)
        return [(Key(*row[:2]), row[2:]) for row in rows]


def _places(saved: Saved) -> list[tuple[str, str, str]]:
    """Where each of a checkpoint's values would be among the blobs."""
    versions = saved.checkpoint["channel_versions"]
    return [(saved.key.namespace, channel, str(version)) for channel, version in versions.items()]
