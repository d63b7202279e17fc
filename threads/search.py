"""A page of the threads that match. Chat clients ask for one all the time."""

from functools import lru_cache

from django.core.exceptions import EmptyResultSet
from django.db import connection

from agentserver.core.auth import Caller
from agentserver.core.encoding import Json
from agentserver.core.rows import Columns
from threads import access, values
from threads.models import Thread

_COLUMNS = {"values": values.FIELDS, "context": ("config",)}
_ORDERS = {"asc": "ASC", "desc": "DESC"}


def page_and_one(caller: Caller, options: Json, fields: frozenset[str]) -> list[Thread]:
    """Loads only what the named fields of the API need.

    The ORM writes the conditions. Having it write the rest costs more than running the query.
    """
    query = access.matching(caller, options).query
    try:
        conditions, parameters = query.get_compiler(connection=connection).compile(query.where)
    except EmptyResultSet:
        return []
    columns, extras = _columns(fields), {"pages": values.PAGES_SQL} if "values" in fields else {}
    key, order = Thread._meta.get_field(options["sort_by"]), _ORDERS[options["sort_order"]]
    with connection.cursor() as cursor:  # Not prepared: the best plan depends on the values.
        cursor.execute(
            f"SELECT {', '.join([columns.sql, *extras.values()])} FROM threads_thread "
            f"WHERE {conditions} ORDER BY {key.name} {order}, thread_id {order} LIMIT %s OFFSET %s",
            [*parameters, options["limit"] + 1, options["offset"]],
        )
        return [columns.instance(row, list(extras)) for row in cursor.fetchall()]


@lru_cache(maxsize=64)
def _columns(fields: frozenset[str]) -> Columns[Thread]:
    return Columns(Thread, only=[each for name in fields for each in _COLUMNS.get(name, [name])])
