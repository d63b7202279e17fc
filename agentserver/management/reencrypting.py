"""Rewriting stored rows as they would be written now, each under its own context."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from uuid import UUID

import orjson
from django.apps import apps
from django.db import models
from django.db.models.functions import Cast

from agentserver.db import encryption
from agentserver.db.encryption import contexts, datakeys, documents, sealing
from agentserver.db.encryption.documents import MARK
from agentserver.db.encryption.models import DataKey
from agentserver.db.fields import (
    DigestField,
    DocumentField,
    JsonField,
    JsonTextField,
    SealedBytesField,
)
from agentserver.encoding import Json
from agentserver.store.models import StoreItem
from assistants.models import Assistant, AssistantVersion
from crons.models import Cron
from threads.models import Thread

PAGE = 200
_OWNERS: tuple[Any, ...] = (Thread, Assistant, Cron)
"""The rows that have a context of their own, which what belongs to them follows."""


def columns() -> list[Any]:
    """The columns that may be encrypted. Those that hold their row's context come first."""
    found = [
        each
        for model in apps.get_models()
        for each in model._meta.local_concrete_fields
        if isinstance(each, DocumentField | JsonTextField | SealedBytesField)
    ]
    first = [model._meta.get_field("metadata") for model in _OWNERS]
    return [*first, *(each for each in found if not any(each is owners for owners in first))]


@dataclass
class Rewriter:
    sources: Sequence[tuple[str, str]]
    """For rows of no tenant: each name in the context, and the key that gives its value."""
    always: bool
    """Whether to have the handlers encrypt again what they call current."""
    failures: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self._context_of = lru_cache(10_000)(self._read_context)
        self._of_no_tenant = None, contexts.EMPTY, contexts.default()
        shared = DataKey.objects.filter(context__in=self._of_no_tenant[1:])
        self._shared_keys = {
            bytes.fromhex(pk): of for pk, of in shared.values_list("pk", "context")
        }

    def data_keys(self) -> int:
        """Have the blob handlers encrypt the contexts' keys anew, and count those."""
        count = 0
        for row in DataKey.objects.order_by("pk") if encryption.has_handlers() else ():
            try:
                count += datakeys.rewrap(row, always=self.always)
            except encryption.EncryptionError as error:
                self.failures[f"the key of {row.context}: {error}"] += 1
        return count

    def column(self, column: Any) -> int:
        """Rewrite the values of a column that need it, and count them."""
        model, is_bytes = column.model, isinstance(column, SealedBytesField)
        raw: models.Field = models.BinaryField() if is_bytes else models.TextField()
        written = JsonField() if isinstance(column, DocumentField) else raw
        rows = model._base_manager.annotate(stored=Cast(column.name, raw))
        rows = rows.filter(stored__isnull=False).order_by("pk")
        cleared = {each.name: None for each in model._meta.fields if isinstance(each, DigestField)}
        owner, path = _owner_of(model)
        count = 0
        for key, stored, of in _paged(rows.values_list("pk", "stored", path)):
            try:
                new = self._rewritten(column, stored, owner, of)
            except encryption.EncryptionError as error:
                self.failures[f"{model._meta.db_table}.{column.column}: {error}"] += 1
                continue
            if new is not None:
                # Only if it is unchanged, because the server may be running.
                unchanged = rows.filter(pk=key, stored=stored)
                count += unchanged.update(**{column.name: models.Value(new, written)}, **cleared)
        self._context_of.cache_clear()
        return count

    def _rewritten(self, column: Any, stored: Any, owner: Any, of: Any) -> Any:
        """The value to store in place of this one, or None if it is as it should be."""
        if isinstance(column, DocumentField):
            if not isinstance(document := orjson.loads(stored), dict):
                return None
            opened = documents.from_store(column.place, document)
            if (context := contexts.of(opened)) in self._of_no_tenant:
                context = self._context(owner, of) or context
            with encryption.under(context):
                new = documents.encrypted(column.place, opened)
            is_outdated = new.get(MARK) != document.get(MARK) or documents.has_an_old_key(opened)
            return new if is_outdated or (self.always and new != document) else None
        if encryption.is_current(stored) and not self._has_found_its_tenant(stored, owner, of):
            return None
        with encryption.under(self._context(owner, of)):
            if isinstance(stored, str):
                return encryption.seal_json(encryption.unseal_json(stored).encode())
            return encryption.seal(encryption.unseal(stored))

    def _has_found_its_tenant(self, stored: Any, owner: Any, of: Any) -> bool:
        """Whether a value is under the key of no tenant, though its row now has one."""
        shared = self._shared_keys.get(sealing.data_key_id(stored) or b"")
        return bool(shared) and self._context(owner, of) not in self._of_no_tenant

    def _context(self, owner: Any, of: Any) -> str | None:
        if not (owner and of and encryption.has_handlers()):
            return None
        if owner is StoreItem:
            return self._derived({f"namespace.{at}": label for at, label in enumerate(of)})
        return self._context_of(owner, of)

    def _read_context(self, owner: Any, key: Any) -> str | None:
        try:
            found = owner._base_manager.filter(pk=UUID(str(key)))
        except ValueError:  # A graph may keep checkpoints under an id of its own.
            return None
        metadata = found.values_list("metadata", flat=True).first()
        if (context := contexts.of(metadata)) in self._of_no_tenant:
            return self._derived(metadata or {}) or context
        return context

    def _derived(self, known: Json) -> str | None:
        given = {name: known[key] for name, key in self.sources if key in known}
        return contexts.encoded(given) if given else None


def _owner_of(model: Any) -> tuple[Any, str]:
    """The kind of row whose context a model's rows follow, and the lookup that names that row."""
    if model in _OWNERS:
        return model, "pk"
    if model is StoreItem:
        return StoreItem, "namespace"
    if model is AssistantVersion:
        return Assistant, "assistant_id"
    fields = model._meta.concrete_fields
    if any(each.attname == "thread_id" for each in fields):
        return Thread, "thread_id"
    for each in fields:
        if each.is_relation and hasattr(each.related_model, "thread_id"):
            return Thread, f"{each.name}__thread_id"
    # A playground chat has its thread's id.
    return (Thread if isinstance(model._meta.pk, models.UUIDField) else None), "pk"


def _paged(rows: Any) -> Iterator[tuple[Any, ...]]:
    remaining = rows
    while page := list(remaining[:PAGE]):
        yield from page
        remaining = rows.filter(pk__gt=page[-1][0])
