"""The table of store items."""

import hashlib
from collections.abc import Sequence
from uuid import UUID

from django.contrib.postgres.fields import ArrayField
from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from agentserver.db.fields import DocumentField
from agentserver.encoding import dumps, storable

# At four bytes a character, this still fits an index row.
_INDEXED_CHARACTERS = 500


def item_id(namespace: Sequence[str], key: str) -> UUID:
    """An item's primary key: a digest, since its namespace and key may not fit an index row."""
    return UUID(bytes=hashlib.sha256(dumps([*namespace, key])).digest()[:16])


def path_of(namespace: Sequence[str]) -> str:
    """A namespace as indexed text. No label has a period, so a prefix is of whole labels."""
    return storable("".join(f"{label}." for label in namespace))[:_INDEXED_CHARACTERS]


class StoreItems(models.QuerySet["StoreItem"]):
    def live(self) -> "StoreItems":
        return self.filter(Q(expires_at=None) | Q(expires_at__gt=Now()))

    def expired(self) -> "StoreItems":
        return self.filter(expires_at__lte=Now())

    def under(self, prefix: Sequence[str]) -> "StoreItems":
        """The items whose namespace begins with these labels."""
        path = path_of(prefix)
        items = self.filter(path__startswith=path) if prefix else self
        if len(path) < _INDEXED_CHARACTERS:
            return items
        return items.filter(**{f"namespace__0_{len(prefix)}": list(map(storable, prefix))})


class StoreItem(models.Model):
    """A JSON document under a namespace and a key."""

    id = models.UUIDField(primary_key=True, editable=False)
    namespace = ArrayField(models.TextField(db_collation="C"))
    path = models.TextField(db_collation="C", help_text="The start of the namespace, as indexed.")
    key = models.TextField()
    value = DocumentField()
    embedded_fields = ArrayField(
        models.TextField(), null=True, help_text="What the put chose in place of the configured."
    )
    ttl = models.DurationField(null=True)
    expires_at = models.DateTimeField(null=True)
    created_at = models.DateTimeField()
    updated_at = models.DateTimeField()

    objects = StoreItems.as_manager()

    class Meta:
        db_table = "store_item"
        verbose_name = "item"
        indexes = [
            models.Index(name="store_item_path", fields=["path"]),
            models.Index(name="store_item_recent", fields=["updated_at", "id"]),
            models.Index(
                name="store_item_expiry",
                fields=["expires_at"],
                condition=Q(expires_at__isnull=False),
            ),
            # Every search reads the whole pending list, so it is kept short.
            GinIndex(
                name="store_item_value",
                fields=["value"],
                opclasses=["jsonb_path_ops"],
                gin_pending_list_limit=128,
            ),
        ]

    def __str__(self) -> str:
        return f"{'.'.join(self.namespace)}: {self.key}"
