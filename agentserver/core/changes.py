"""Row changes gathered over a transaction and sent as one statement."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.db import connections, transaction
from django.db.models import Model

from agentserver.core import db


class Changes:
    """For rows that the transaction has locked. Call `flush` before reading them back."""

    def __init__(self) -> None:
        self._inserts: list[Model] = []
        self._updates: dict[Model, dict[str, None]] = {}
        self._deletes: list[Model] = []
        self._parameters: dict[str, Any] = {}
        self._connection = connections["default"]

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
        statements = [
            *map(self._insertion, self._inserts),
            *(self._update(row, list(names)) for row, names in self._updates.items()),
            *(f"DELETE FROM {row._meta.db_table} {self._where(row)}" for row in self._deletes),
        ]
        if statements:
            named = (f"s{number} AS ({statement})" for number, statement in enumerate(statements))
            db.execute(f"WITH {', '.join(named)} SELECT", self._parameters)
        self._inserts, self._updates, self._deletes, self._parameters = [], {}, [], {}

    def _insertion(self, row: Model) -> str:
        fields = [field for field in row._meta.concrete_fields if field != row._meta.auto_field]
        columns = ", ".join(f'"{field.column}"' for field in fields)
        values = ", ".join(self._bound(row, field) for field in fields)
        return f"INSERT INTO {row._meta.db_table} ({columns}) VALUES ({values})"

    def _update(self, row: Model, names: list[str]) -> str:
        fields: list[Any] = [row._meta.get_field(name) for name in names]
        assignments = ", ".join(f'"{field.column}" = {self._bound(row, field)}' for field in fields)
        return f"UPDATE {row._meta.db_table} SET {assignments} {self._where(row)}"

    def _where(self, row: Model) -> str:
        return f'WHERE "{row._meta.pk.column}" = {self._bound(row, row._meta.pk)}'

    def _bound(self, row: Model, field: Any) -> str:
        name = f"p{len(self._parameters)}"
        value = getattr(row, field.attname)
        self._parameters[name] = field.get_db_prep_save(value, self._connection)
        return f"%({name})s"


@contextmanager
def atomic_changes() -> Iterator[Changes]:
    with transaction.atomic():
        changes = Changes()
        yield changes
        changes.flush()
