"""Model fields that go through our JSON codec."""

from functools import cached_property
from typing import Any

import orjson
from django.db import models
from django.db.models.fields.json import KeyTransform
from psycopg.types.json import Jsonb

from agentserver.db.encryption import contexts, documents, seal_json, unseal_json
from agentserver.db.encryption.documents import Place, Unopened
from agentserver.encoding import dumps


class JsonField(models.JSONField):
    """`jsonb`: searchable by containment, but PostgreSQL reorders its keys."""

    def from_db_value(self, value: Any, expression: Any, connection: Any) -> Any:
        return orjson.loads(value) if isinstance(value, str) else value

    def get_db_prep_value(self, value: Any, connection: Any, prepared: bool = False) -> Any:
        return Jsonb(value, dumps)


class DocumentField(JsonField):
    """`jsonb` whose values the JSON handlers and LANGGRAPH_AES_JSON_KEYS may encrypt.

    Hand-written SQL needs `documents.to_store` and `documents.from_store`.
    """

    _MODELS = {"assistantversion": "assistant", "storeitem": "store"}

    @cached_property
    def place(self) -> Place:
        model = str(self.model._meta.model_name)
        return Place(self._MODELS.get(model, model), self.name.removeprefix("run_"))

    def to_store(self, value: Any) -> Any:
        return documents.to_store(self.place, value) if isinstance(value, dict) else value

    def get_db_prep_save(self, value: Any, connection: Any) -> Any:
        return super().get_db_prep_save(self.to_store(value), connection)

    def from_db_value(self, value: Any, expression: Any, connection: Any) -> Any:
        stored = super().from_db_value(value, expression, connection)
        # A part of a document has no mark of its own, whatever a client has put in it.
        is_whole = isinstance(stored, dict) and not isinstance(expression, KeyTransform)
        return documents.from_store(self.place, stored) if is_whole else stored

    def deconstruct(self) -> Any:
        name, _, args, kwargs = super().deconstruct()
        return name, "agentserver.db.fields.JsonField", args, kwargs


class JsonTextField(JsonField):
    """JSON kept as written: keys stay in order, and PostgreSQL never parses it.

    It is encrypted whole, so hand-written SQL needs `seal_json` and `unseal_json`.
    """

    def db_type(self, connection: Any) -> str:
        return "text"

    def get_db_prep_value(self, value: Any, connection: Any, prepared: bool = False) -> Any:
        if isinstance(value, Unopened) and isinstance(value.stored, str):
            return value.stored
        return seal_json(dumps(value))

    def from_db_value(self, value: Any, expression: Any, connection: Any) -> Any:
        if not isinstance(value, str):
            return value
        return Unopened.of({}, value) if contexts.is_keyless() else self._decoded(value)

    def _decoded(self, stored: str) -> Any:
        return orjson.loads(unseal_json(stored))


class MarkedJsonTextField(JsonTextField):
    """JSON that may follow a mark, which keeps an older release from reading or searching it."""

    MARK = "+"

    def _decoded(self, stored: str) -> Any:
        return orjson.loads(unseal_json(stored).removeprefix(self.MARK))

    def deconstruct(self) -> Any:
        name, _, args, kwargs = super().deconstruct()
        return name, "agentserver.db.fields.JsonTextField", args, kwargs


class DigestField(models.TextField):
    """Marks a hash of its row's content. It is of the old key, so `reencrypt` clears it."""

    def deconstruct(self) -> Any:
        name, _, args, kwargs = super().deconstruct()
        return name, "django.db.models.TextField", args, kwargs


class SealedBytesField(models.BinaryField):
    """Marks a column whose owner passes it through `seal` and `unseal`, for `reencrypt`."""

    def deconstruct(self) -> Any:
        name, _, args, kwargs = super().deconstruct()
        return name, "django.db.models.BinaryField", args, kwargs


def open_fields(row: models.Model) -> None:
    """Decrypt, in place, a row that was read `without_keys`."""
    for field in row._meta.concrete_fields:
        if isinstance(field, JsonField) and isinstance(held := vars(row).get(field.name), Unopened):
            setattr(row, field.name, field.from_db_value(held.stored, None, None))
