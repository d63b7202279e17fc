"""Model instances from hot-path SQL, without the cost of compiling a queryset each time."""

from collections.abc import Mapping, Sequence
from typing import Any, Generic, TypeVar

from django.db.models import Model
from django.db.models.base import ModelState

from agentserver.core import db
from agentserver.core.fields import JsonField

M = TypeVar("M", bound=Model)


class Columns(Generic[M]):
    """Some of a model's fields. Those left out load on first use, as with `defer()`."""

    def __init__(
        self, model: type[M], *, only: Sequence[str] = (), defer: Sequence[str] = ()
    ) -> None:
        self._model = model
        fields: Any = model._meta.concrete_fields
        self._fields = [
            field
            for field in fields
            if field.primary_key or (field.name in only if only else field.name not in defer)
        ]
        self._names = [field.attname for field in self._fields]
        self._json = [
            (at, field) for at, field in enumerate(self._fields) if isinstance(field, JsonField)
        ]
        self.sql = ", ".join(f'{model._meta.db_table}."{field.column}"' for field in self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def instance(self, row: Sequence[Any], extras: Sequence[str] = ()) -> M:
        """`extras` names the attributes that take the columns after the model's own."""
        values = list(row)
        for at, field in self._json:
            values[at] = field.from_db_value(values[at], None, None)
        # As unpickling does it. The constructor sends signals and sets each field by itself.
        instance, state = object.__new__(self._model), ModelState()
        state.adding, state.db = False, "default"
        vars(instance).update(zip((*self._names, *extras), values, strict=True), _state=state)
        return instance

    def one(self, clause: str, parameters: Mapping[str, Any], **extras: str) -> M | None:
        selected = ", ".join([self.sql, *extras.values()])
        found = db.execute(
            f"SELECT {selected} FROM {self._model._meta.db_table} {clause}", parameters
        )
        return self.instance(found[0], list(extras)) if found else None
