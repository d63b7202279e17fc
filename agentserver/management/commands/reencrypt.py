"""`agentserver reencrypt`: rewrite encrypted columns with the current key."""

from collections.abc import Iterator
from typing import Any

from django.apps import apps
from django.core.management.base import BaseCommand
from django.db import models
from django.db.models.functions import Cast

from agentserver.db import encryption
from agentserver.db.fields import DigestField, JsonTextField, SealedBytesField

PAGE = 200


class Command(BaseCommand):
    help = "Rewrite what is stored in clear, or under an old key, with LANGGRAPH_AES_KEY."
    requires_system_checks = ()

    def handle(self, **_: Any) -> None:
        for model in apps.get_models():
            for field in model._meta.local_concrete_fields:
                if isinstance(field, JsonTextField | SealedBytesField):
                    count = _rewrite(model, field)
                    self.stdout.write(f"{model._meta.db_table}.{field.column}: {count} rewritten")


def _rewrite(model: type[models.Model], field: models.Field) -> int:
    raw: models.Field = (
        models.TextField() if isinstance(field, JsonTextField) else models.BinaryField()
    )
    rows = model._base_manager.annotate(stored=Cast(field.name, raw)).filter(stored__isnull=False)
    cleared = {each.name: None for each in model._meta.fields if isinstance(each, DigestField)}
    count = 0
    for key, stored in _paged(rows.order_by("pk").values_list("pk", "stored")):
        if not encryption.is_current(stored):
            # Only if it is unchanged, because the server may be running.
            unchanged = rows.filter(pk=key, stored=stored)
            count += unchanged.update(
                **{field.name: models.Value(_resealed(stored), raw)}, **cleared
            )
    return count


def _paged(rows: Any) -> Iterator[tuple[Any, Any]]:
    remaining = rows
    while page := list(remaining[:PAGE]):
        yield from page
        remaining = rows.filter(pk__gt=page[-1][0])


def _resealed(stored: bytes | str) -> bytes | str:
    if isinstance(stored, str):
        return encryption.seal_json(encryption.unseal_json(stored).encode())
    return encryption.seal(encryption.unseal(stored))
