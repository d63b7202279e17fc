"""Aegra's threads, assistants and crons, which it keeps beside the stock tables."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

from agentserver.encoding import Json
from agentserver.importing.sources.base import About, moment
from agentserver.importing.sources.codec import Codec
from agentserver.importing.sources.postgres import Database, PostgresHistory, PostgresSource

# Rows are read as JSON, since older releases lack some columns.
_THREAD = """
    SELECT to_jsonb(thread), (
        SELECT to_jsonb(last) - 'input' - 'output' FROM (
            SELECT * FROM runs WHERE thread_id = thread.thread_id ORDER BY created_at DESC LIMIT 1
        ) last
    ) FROM thread WHERE thread_id = %s
"""
_VERSIONS = "SELECT to_jsonb(v) FROM assistant_versions v WHERE assistant_id = %s ORDER BY version"
_UNLISTED = "NOT EXISTS (SELECT FROM thread WHERE thread_id = checkpoints.thread_id)"
_OWNER_OF_DEFAULTS = "system"


def wrote(database: Database) -> bool:
    return {"metadata_json", "user_id"} <= database.columns["thread"].keys()


class AegraSource(PostgresSource):
    """With `unlisted` it also gives the checkpoints that deleted threads have left behind."""

    def __init__(self, database: Database, codec: Codec, *, unlisted: bool) -> None:
        super().__init__(database, codec)
        self._unlisted = unlisted

    def count_threads(self) -> int:
        listed = self._database.rows("SELECT count(*) FROM thread")[0][0]
        return listed + (self._count_unlisted() if self._unlisted else 0)

    def thread_ids(self) -> Iterator[str]:
        others = self._ids("checkpoints", "thread_id", _UNLISTED) if self._unlisted else ()
        return chain(self._ids("thread", "thread_id"), others)

    @contextmanager
    def history(self, thread_id: str) -> Iterator[PostgresHistory]:
        with super().history(thread_id) as history:
            for thread, run in history.connection.execute(_THREAD, [thread_id]):
                history.about = _about(thread, run or {})
                history.version = history.version, thread
            yield history

    def assistants(self) -> Iterator[Json]:
        for row in self._rows("assistant", "assistant_id"):
            versions = []
            if self._database.columns["assistant_versions"]:
                versions = [each for (each,) in self._database.rows(_VERSIONS, row["assistant_id"])]
            owner = None if row["user_id"] == _OWNER_OF_DEFAULTS else row["user_id"]
            yield {**row, "owner": owner, "versions": versions}

    def crons(self) -> Iterator[Json]:
        for row in self._rows("crons", "cron_id"):
            payload, fields = dict(row["payload"] or {}), row["schedule"].split()
            if len(fields) == 6:  # Aegra puts the seconds first, and we put them sixth.
                row["schedule"] = " ".join([*fields[1:], fields[0], "*"])
            zone = payload.pop("timezone", None)
            yield {**row, "owner": row["user_id"], "timezone": zone, "payload": payload}

    def notes(self) -> list[str]:
        if self._unlisted or not (count := self._count_unlisted()):
            return []
        return [
            f"Threads that have checkpoints but that Aegra does not list, as after a deletion, "
            f"were left out: {count}. Pass --unlisted to bring them too."
        ]

    def _count_unlisted(self) -> int:
        statement = f"SELECT count(DISTINCT thread_id) FROM checkpoints WHERE {_UNLISTED}"
        return self._database.rows(statement)[0][0]

    def _rows(self, table: str, column: str) -> Iterator[Any]:
        statement = f"SELECT to_jsonb({table}) FROM {table} WHERE {column} = %s"
        for key in self._ids(table, column) if self._database.columns[table] else ():
            yield from (row for (row,) in self._database.rows(statement, key))


def _about(thread: Json, run: Json) -> About:
    user = (run.get("execution_params") or {}).get("user") or {}
    if user.get("identity") != thread["user_id"]:
        user = {"identity": thread["user_id"]}
    config, message = run.get("config") or {}, run.get("error_message")
    configurable = {**(config.get("configurable") or {}), **(run.get("context") or {})}
    return About(
        metadata=thread["metadata_json"] or {},
        created_at=moment(thread["created_at"]),
        updated_at=moment(thread["updated_at"]),
        status=thread["status"],
        error={"error": "Error", "message": message} if message else None,
        config={**config, "configurable": configurable},
        user={name: value for name, value in user.items() if value is not None},
    )
