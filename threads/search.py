"""Finding threads. Chat clients do it all the time, and the ORM would take most of that time."""

from functools import lru_cache
from typing import Any

from django.core.exceptions import EmptyResultSet
from django.db import connection
from django.db.models import Q

from agentserver.core import db
from agentserver.core.auth import Caller
from agentserver.core.encoding import Json, dumps
from agentserver.core.rows import Columns
from agentserver.core.statements import Row
from threads import access, values
from threads.models import Thread

_COLUMNS = {"values": values.FIELDS, "context": ("config",), "error": ("error", "status")}
_ORDERS = {"asc": "ASC", "desc": "DESC"}


def page_and_one(caller: Caller, options: Json, fields: frozenset[str]) -> list[Thread]:
    """Loads only what the named fields of the API need."""
    columns, extras = _columns(fields), {"pages": values.PAGES_SQL} if "values" in fields else {}
    key, order = Thread._meta.get_field(options["sort_by"]), _ORDERS[options["sort_order"]]
    page = f"LIMIT {options['limit'] + 1:d} OFFSET {options['offset']:d}"
    rows = _select(
        ", ".join([columns.sql, *extras.values()]),
        access.searchable(caller, options),
        f"ORDER BY {key.name} {order}, thread_id {order} {page}",
    )
    return [columns.instance(row, list(extras)) for row in rows]


def count(caller: Caller, filters: Json) -> int:
    return _select("count(*)", access.searchable(caller, filters))[0][0]


def _select(columns: str, wanted: tuple[Q, Json], ending: str = "") -> list[Row]:
    conditions = _conditions(*wanted)
    parameters = [value for _, of_condition in conditions for value in of_condition]
    where = " AND ".join(f"({sql})" for sql, _ in conditions)
    where %= tuple(f"${number + 1}" for number in range(len(parameters)))
    statement = f"SELECT {columns} FROM threads_thread WHERE {where} {ending}"
    # The best plan depends on how common the values are.
    return db.execute_numbered(statement.encode(), parameters, keep_plan=False)


def _conditions(allowed: Q, filters: Json) -> list[tuple[str, Any]]:
    conditions: list[tuple[str, Any]] = [("NOT discarded", [])]
    if filters["metadata"]:
        conditions.append(("metadata @> %s::jsonb", [dumps(filters["metadata"]).decode()]))
    if filters["status"]:
        conditions.append(("status = %s", [str(filters["status"])]))
    if filters.get("ids"):
        conditions.append(("thread_id = ANY(%s::uuid[])", [list(map(str, filters["ids"]))]))
    if filters["values"]:
        allowed &= values.containing(filters["values"])
    return [*conditions, _compiled(allowed)] if allowed else conditions


def _compiled(condition: Q) -> tuple[str, Any]:
    query = Thread.objects.filter(condition).query
    try:
        return query.get_compiler(connection=connection).compile(query.where)
    except EmptyResultSet:
        return "false", []


@lru_cache(maxsize=64)
def _columns(fields: frozenset[str]) -> Columns[Thread]:
    return Columns(Thread, only=[each for name in fields for each in _COLUMNS.get(name, [name])])
