"""The built-in checkpointer's tables. docs/checkpoints.md explains the layout."""

from typing import Any

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q

from agentserver.db.fields import DigestField, DocumentField, SealedBytesField


class NumberSetField(models.Field):
    def db_type(self, connection: Any) -> str:
        return "int8multirange"


def refs_field(help_text: str) -> Any:
    return ArrayField(models.BigIntegerField(), null=True, help_text=help_text)


class InNamespace(models.Model):
    # Text, because a node may call a graph under any thread id. "C" orders as Python does.
    thread_id = models.TextField(db_collation="C")
    namespace = models.TextField(db_collation="C")

    class Meta:
        abstract = True


class Checkpoint(InNamespace):
    checkpoint_id = models.TextField(db_collation="C")
    parent_id = models.TextField(db_collation="C", null=True)
    run_id = models.UUIDField(db_index=True)
    metadata = DocumentField()
    body = SealedBytesField(help_text="Versions, small values, and the order of the items.")
    refs = refs_field("The shared items that the body refers to.")
    items = NumberSetField(null=True, help_text="In the first format, the items that it refers to.")
    filled = ArrayField(models.TextField(), help_text="The channels that have a value.")
    inherited = SealedBytesField(null=True, help_text="Delta history of deleted ancestors.")
    inherited_refs = refs_field("The shared items that this history refers to.")

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["thread_id", "namespace", "checkpoint_id"], name="checkpoint_key"
            ),
            # This and its like on writes stop a 0.1.0 process, whose copy would lack the refs.
            models.CheckConstraint(
                condition=Q(items__isnull=False, refs__isnull=True)
                | Q(items__isnull=True, refs__isnull=False),
                name="checkpoint_has_one_format",
            ),
        ]

    def __str__(self) -> str:
        return self.checkpoint_id


class SharedItem(models.Model):
    """A piece of a value, or a group of pieces, for all of a thread's checkpoints and writes."""

    thread_id = models.TextField(db_collation="C")
    number = models.BigIntegerField()
    refs = refs_field("The members of a group.")
    data = SealedBytesField()
    digest = DigestField(null=True, help_text="For a large piece, what finds it by its content.")

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["thread_id", "number"], name="shared_item_key")
        ]
        indexes = [
            models.Index(
                fields=["thread_id", "digest"],
                name="shared_item_digest",
                condition=Q(digest__isnull=False),
            )
        ]

    def __str__(self) -> str:
        return f"Item {self.number}"


class Item(InNamespace):
    """In the first format, a list's element or a whole value. No new ones are written."""

    number = models.BigIntegerField()
    data = SealedBytesField()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["thread_id", "namespace", "number"], name="checkpoint_item_key"
            )
        ]

    def __str__(self) -> str:
        return f"Item {self.number}"


class Write(InNamespace):
    """What a task wrote. Each run has rows of its own, so a rollback uncovers the earlier ones."""

    checkpoint_id = models.TextField(db_collation="C")
    task_id = models.TextField(db_collation="C")
    index = models.IntegerField()
    run_id = models.UUIDField(db_index=True)
    task_path = models.TextField()
    channel = models.TextField()
    data = SealedBytesField(null=True, help_text="The value, unless it has a tree.")
    tree = SealedBytesField(null=True, help_text="How shared items make the value.")
    refs = refs_field("The shared items that the tree refers to.")

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["thread_id", "namespace", "checkpoint_id", "task_id", "index", "run_id"],
                name="checkpoint_write_key",
            ),
            models.CheckConstraint(
                condition=Q(data__isnull=False) | Q(tree__isnull=False), name="write_has_a_value"
            ),
        ]

    def __str__(self) -> str:
        return f"Write to {self.channel}"


class PendingDeletion(models.Model):
    """A deleted thread whose checkpoints are still to be removed."""

    thread_id = models.TextField(primary_key=True, db_collation="C")
    queued_at = models.DateTimeField(auto_now_add=True, db_index=True)

    def __str__(self) -> str:
        return self.thread_id
