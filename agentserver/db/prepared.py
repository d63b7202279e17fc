"""The few row reads and writes that every run makes, compiled once and prepared by psycopg.

The ORM compiles a query anew at each use, and PostgreSQL then plans it anew. That alone nearly
halves `bench.compare`'s `throughput`. Use the ORM everywhere else.
"""

from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

from django.db import connections
from django.db.models import Model, QuerySet
from django.db.models.expressions import RawSQL

from agentserver.db import sql

M = TypeVar("M", bound=Model)
N = TypeVar("N", bound=Model)

_ANY_KEY = UUID(int=1)
_AS_READ = "_as_read"


class _Select(NamedTuple):
    statement: str
    unlocked: str | None
    """If the statement waits for a lock, the same without it."""
    model: Any
    fields: list[str]
    annotations: dict[str, int]
    converters: dict[int, Any]


def get(query: Callable[..., QuerySet[M]], key: object, *arguments: Any) -> M | None:
    """The row of `query(*arguments)` with this primary key. `query` is called only once."""
    select, given = _select(query, *arguments), {"key": str(key)}
    if not (select.unlocked and sql.locks_can_wait()):
        return next((_made(select, row) for row in sql.execute(select.statement, given)), None)
    for row in sql.read_ahead(select.unlocked, given):
        as_read = f"SELECT FROM ({select.statement}) locked WHERE row_version = %(version)s"
        sql.lock_later(as_read, {**given, "version": row[select.annotations["row_version"]]})
        return _made(select, row)
    return None


def get_both(
    first: Callable[[], QuerySet[M]], key: object, second: Callable[[], QuerySet[N]], other: object
) -> tuple[M, N] | None:
    """Two rows as `get` gives them, from one statement. None unless both exist."""
    one, two = _select(first), _select(second)
    rest = two.statement.replace("%(key)s", "%(other)s")
    statement = f"SELECT * FROM ({one.statement}) one, ({rest}) two"
    for row in sql.execute(statement, {"key": str(key), "other": str(other)}):
        width = len(one.fields) + len(one.annotations)
        return _made(one, row[:width]), _made(two, row[width:])
    return None


def _made(select: _Select, found: Iterable[Any]) -> Any:
    row, connection = list(found), connections["default"]
    for index, (converters, expression) in select.converters.items():
        for convert in converters:
            row[index] = convert(row[index], expression, connection)
    instance = select.model.from_db("default", select.fields, row[: len(select.fields)])
    vars(instance).update({name: row[index] for name, index in select.annotations.items()})
    vars(instance)[_AS_READ] = dict(zip(select.fields, row, strict=False))
    return instance


@cache
def annotation(model: type[Model], expression: Any) -> RawSQL:
    """An annotation that is compiled once, for queries of `model` that are not subqueries."""
    query = model._base_manager.annotate(compiled=expression).query
    resolved = query.annotations["compiled"]
    text, parameters = query.get_compiler("default").compile(resolved)
    return RawSQL(text, parameters, resolved.output_field)


def insert(instance: Model) -> None:
    """Add a row, as `save(force_insert=True)` does. It does not fetch a key that is made for it."""
    given = {name for name, value in vars(instance).items() if value is not None}
    values, table = _stored(instance, given), instance._meta.db_table
    if instance.pk is not None:
        values[str(instance._meta.pk.column)] = instance.pk
    sql.write(table, _insert(table, tuple(values)), values)
    instance._state.adding, instance._state.db = False, "default"


def update(instance: Model, names: Iterable[str] | None = None) -> None:
    """Store the named fields of a locked row, or all that are loaded or set, as `save` does.

    It leaves out those that `get` read and that have not changed.
    """
    meta, now = instance._meta, vars(instance)
    read = now.pop(_AS_READ, {})
    # A list or a dict may have been changed in place.
    same = {k for k, was in read.items() if now.get(k) is was and not isinstance(was, dict | list)}
    if values := _stored(instance, set(names or now) - same):
        statement = _update(meta.db_table, tuple(values), meta.pk.column)
        sql.write(meta.db_table, statement, {**values, "pk": instance.pk})


@cache
def _insert(table: str, columns: tuple[str, ...]) -> str:
    names = ", ".join(f'"{column}"' for column in columns)
    values = ", ".join(f"%({column})s" for column in columns)
    return f"INSERT INTO {table} ({names}) SELECT {values} WHERE {sql.UNCHANGED}"


@lru_cache(maxsize=256)
def _update(table: str, columns: tuple[str, ...], key: str) -> str:
    changes = ", ".join(f'"{column}" = %({column})s' for column in columns)
    return f"UPDATE {table} SET {changes} WHERE {key} = %(pk)s AND {sql.UNCHANGED}"


def _stored(instance: Model, names: Any) -> dict[str, Any]:
    connection, fields = connections["default"], instance._meta.concrete_fields
    return {
        str(field.column): field.get_db_prep_save(getattr(instance, field.attname), connection)
        for field in fields
        if field.attname in names and not field.primary_key
    }


@cache
def _select(query: Callable[..., QuerySet[Any]], *arguments: Any) -> _Select:
    queryset = query(*arguments).filter(pk=_ANY_KEY).order_by()
    if (
        waits := queryset.query.select_for_update
        and not queryset.query.select_for_update_skip_locked
    ):
        queryset = queryset.annotate(row_version=RawSQL("xmin::text", ()))
    compiler: Any = queryset.query.get_compiler("default")
    statement = compiler.connection.ops.compose_sql(*compiler.as_sql())
    statement = statement.replace("%", "%%").replace(f"'{_ANY_KEY.hex}'", "%(key)s")
    columns = [column for column, _, _ in compiler.select]
    return _Select(
        statement,
        statement.rpartition(" FOR ")[0] if waits else None,
        queryset.model,
        [columns[index].target.attname for index in compiler.klass_info["select_fields"]],
        compiler.annotation_col_map,
        compiler.get_converters(columns),
    )
