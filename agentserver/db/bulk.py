"""Writing many rows in one statement, with their values as one JSON document.

The ORM's `bulk_update` compiles a CASE for each row and column, which costs more than saving each.
These take columns whose JSON form is their stored one, so none that is encrypted whole.
"""

from collections.abc import Sequence
from typing import Any

from django.db.models import Model

from agentserver.db.fields import DocumentField
from agentserver.db.sql import execute
from agentserver.encoding import dumps


def insert(rows: Sequence[Model]) -> None:
    """Add rows in their order. The database makes their keys."""
    if rows:
        meta = rows[0]._meta
        names = [field.attname for field in meta.concrete_fields if not field.primary_key]
        _run(f"INSERT INTO {meta.db_table} ({_listed(names)}) SELECT {_listed(names)}", rows, names)


def update(rows: Sequence[Model], names: Sequence[str]) -> None:
    """Store the named fields of locked rows."""
    if rows:
        table, key = rows[0]._meta.db_table, rows[0]._meta.pk.attname
        changes = ", ".join(f'"{name}" = given."{name}"' for name in names)
        # The list of keys keeps the planner on the index, since it cannot count the document.
        among = f"ARRAY(SELECT {key} FROM {_given(table)})"
        where = f"WHERE {table}.{key} = given.{key} AND {table}.{key} = ANY({among})"
        _run(f"UPDATE {table} SET {changes}", rows, [key, *names], where)


def _run(start: str, rows: Sequence[Model], names: Sequence[str], end: str = "") -> None:
    document = dumps([{name: _stored(row, name) for name in names} for row in rows])
    statement = f"{start} FROM {_given(rows[0]._meta.db_table)} given {end}"
    execute(statement, {"rows": document.decode()})


def _stored(row: Model, name: str) -> Any:
    field, value = row._meta.get_field(name), getattr(row, name)
    return field.to_store(value) if isinstance(field, DocumentField) else value


def _given(table: str) -> str:
    return f"jsonb_populate_recordset(NULL::{table}, %(rows)s::jsonb)"


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)
