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

from agentserver.db.sql import execute, write

M = TypeVar("M", bound=Model)

_ANY_KEY = UUID(int=1)
_AS_READ = "_as_read"


class _Select(NamedTuple):
    statement: str
    model: Any
    fields: list[str]
    annotations: dict[str, int]
    converters: dict[int, Any]


def get(query: Callable[..., QuerySet[M]], key: object, *arguments: Any) -> M | None:
    """The row of `query(*arguments)` with this primary key. `query` is called only once."""
    select, connection = _select(query, *arguments), connections["default"]
    for found in execute(select.statement, {"key": str(key)}):
        row = list(found)
        for index, (converters, expression) in select.converters.items():
            for convert in converters:
                row[index] = convert(row[index], expression, connection)
        instance = select.model.from_db("default", select.fields, row[: len(select.fields)])
        vars(instance).update({name: row[index] for name, index in select.annotations.items()})
        vars(instance)[_AS_READ] = dict(zip(select.fields, row, strict=False))
        return instance
    return None


@cache
def annotation(model: type[Model], expression: Any) -> RawSQL:
    """An annotation that is compiled once, for queries of `model` that are not subqueries."""
    query = model._base_manager.annotate(compiled=expression).query
    resolved = query.annotations["compiled"]
    sql, parameters = query.get_compiler("default").compile(resolved)
    return RawSQL(sql, parameters, resolved.output_field)


def insert(instance: Model) -> None:
    """Add a row, as `save(force_insert=True)` does. It does not fetch a key that is made for it."""
    given = {name for name, value in vars(instance).items() if value is not None}
    values, table = _stored(instance, given), instance._meta.db_table
    if instance.pk is not None:
        values[str(instance._meta.pk.column)] = instance.pk
    write(table, _insert(table, tuple(values)), values)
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
        write(meta.db_table, statement, {**values, "pk": instance.pk})


@cache
def _insert(table: str, columns: tuple[str, ...]) -> str:
    names = ", ".join(f'"{column}"' for column in columns)
    return f"INSERT INTO {table} ({names}) VALUES ({', '.join(f'%({each})s' for each in columns)})"


@lru_cache(maxsize=256)
def _update(table: str, columns: tuple[str, ...], key: str) -> str:
    changes = ", ".join(f'"{column}" = %({column})s' for column in columns)
    return f"UPDATE {table} SET {changes} WHERE {key} = %(pk)s"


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
    compiler: Any = queryset.query.get_compiler("default")
    statement = compiler.connection.ops.compose_sql(*compiler.as_sql())
    columns = [column for column, _, _ in compiler.select]
    return _Select(
        statement.replace("%", "%%").replace(f"'{_ANY_KEY.hex}'", "%(key)s"),
        queryset.model,
        [columns[index].target.attname for index in compiler.klass_info["select_fields"]],
        compiler.annotation_col_map,
        compiler.get_converters(columns),
    )
