"""Model fields that go through our JSON codec."""

from typing import Any

import orjson
from django.db import models
from psycopg.types.json import Jsonb

from agentserver.db.encryption import seal_json, unseal_json
from agentserver.encoding import dumps


class JsonField(models.JSONField):
    """`jsonb`: searchable by containment, but PostgreSQL reorders its keys."""

    def from_db_value(self, value: Any, expression: Any, connection: Any) -> Any:
        return orjson.loads(value) if isinstance(value, str) else value

    def get_db_prep_value(self, value: Any, connection: Any, prepared: bool = False) -> Any:
        return Jsonb(value, dumps)


class JsonTextField(JsonField):
    """JSON kept as written: keys stay in order, and PostgreSQL never parses it.

    With LANGGRAPH_AES_KEY it is encrypted, so hand-written SQL needs `seal_json` and `unseal_json`.
    """

    def db_type(self, connection: Any) -> str:
        return "text"

    def get_db_prep_value(self, value: Any, connection: Any, prepared: bool = False) -> Any:
        return seal_json(dumps(value))

    def from_db_value(self, value: Any, expression: Any, connection: Any) -> Any:
        return orjson.loads(unseal_json(value)) if isinstance(value, str) else value


class MarkedJsonTextField(JsonTextField):
    """JSON that may follow a mark, which keeps an older release from reading or searching it."""

    MARK = "+"

    def from_db_value(self, value: Any, expression: Any, connection: Any) -> Any:
        if not isinstance(value, str):
            return value
        return orjson.loads(unseal_json(value).removeprefix(self.MARK))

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
