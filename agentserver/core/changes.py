"""Row changes gathered over a transaction and sent as one statement."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from functools import cache, lru_cache
from typing import Any, NamedTuple
from uuid import UUID

from django.db import connection, transaction
from django.db.models import Model

from agentserver.core import db
from agentserver.core.fields import JsonField

_AS_THEY_ARE = {str, int, float, bool, datetime, UUID}


class Changes:
    """For rows that the transaction has locked. Call `flush` before reading them back."""

    def __init__(self) -> None:
        self._inserts: list[Model] = []
        self._updates: dict[Model, dict[str, None]] = {}
        self._deletes: list[Model] = []

    def insert(self, row: Model) -> None:
        self._inserts.append(row)

    def update(self, row: Model, **fields: Any) -> None:
        for name, value in fields.items():
            setattr(row, name, value)
        if not any(row is inserted for inserted in self._inserts):
            self._updates.setdefault(row, {}).update(dict.fromkeys(fields))

    def delete(self, row: Model) -> None:
        self._updates.pop(row, None)
        self._deletes.append(row)

    def flush(self) -> None:
        edits = [
            *((row, _insertion(row._meta)) for row in self._inserts),
            *((row, _update(row._meta, tuple(names))) for row, names in self._updates.items()),
            *((row, _deletion(row._meta)) for row in self._deletes),
        ]
        self._inserts, self._updates, self._deletes = [], {}, []
        if edits:
            values = [_stored(row, field) for row, edit in edits for field in edit.fields]
            db.execute_numbered(_together(tuple(edit.sql for _, edit in edits)), values)


class _Edit(NamedTuple):
    sql: str
    """With `{}` for the value of each field."""
    fields: Sequence[Any]


@cache
def _insertion(meta: Any) -> _Edit:
    fields = [field for field in meta.concrete_fields if field != meta.auto_field]
    columns = ", ".join(f'"{field.column}"' for field in fields)
    values = ", ".join("{}" for _ in fields)
    return _Edit(f"INSERT INTO {meta.db_table} ({columns}) VALUES ({values})", fields)


@cache
def _update(meta: Any, names: tuple[str, ...]) -> _Edit:
    fields = [meta.get_field(name) for name in names]
    assignments = ", ".join(f'"{field.column}" = {{}}' for field in fields)
    return _Edit(f"UPDATE {meta.db_table} SET {assignments} {_where(meta)}", [*fields, meta.pk])


@cache
def _deletion(meta: Any) -> _Edit:
    return _Edit(f"DELETE FROM {meta.db_table} {_where(meta)}", [meta.pk])


def _where(meta: Any) -> str:
    return f'WHERE "{meta.pk.column}" = {{}}'


@lru_cache(maxsize=256)
def _together(statements: tuple[str, ...]) -> bytes:
    named = ", ".join(f"s{number} AS ({sql})" for number, sql in enumerate(statements))
    numbers = (f"${number + 1}" for number in range(named.count("{}")))
    return f"WITH {named} SELECT".format(*numbers).encode()


def _stored(row: Model, field: Any) -> Any:
    value = getattr(row, field.attname)
    if value is None or (type(value) in _AS_THEY_ARE and not isinstance(field, JsonField)):
        return value
    return field.get_db_prep_save(value, connection)


@contextmanager
def atomic_changes() -> Iterator[Changes]:
    with transaction.atomic():
        changes = Changes()
        yield changes
        changes.flush()
