"""The built-in checkpointer's tables. docs/checkpoints.md explains the layout."""

from typing import Any

from django.contrib.postgres.fields import ArrayField
from django.db import models

from agentserver.db.fields import JsonField, SealedBytesField


class NumberSetField(models.Field):
    def db_type(self, connection: Any) -> str:
        return "int8multirange"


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
    metadata = JsonField()
    body = SealedBytesField(help_text="Versions, small values, and the order of the items.")
    items = NumberSetField(help_text="The numbers of the items that the body refers to.")
    filled = ArrayField(models.TextField(), help_text="The channels that have a value.")
    inherited = SealedBytesField(null=True, help_text="Delta history of deleted ancestors.")

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["thread_id", "namespace", "checkpoint_id"], name="checkpoint_key"
            )
        ]

    def __str__(self) -> str:
        return self.checkpoint_id


class Item(InNamespace):
    """A list's element, or a whole value, shared by all the checkpoints that hold it."""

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
    data = SealedBytesField()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["thread_id", "namespace", "checkpoint_id", "task_id", "index", "run_id"],
                name="checkpoint_write_key",
            )
        ]

    def __str__(self) -> str:
        return f"Write to {self.channel}"


class PendingDeletion(models.Model):
    """A deleted thread whose checkpoints are still to be removed."""

    thread_id = models.TextField(primary_key=True, db_collation="C")
    queued_at = models.DateTimeField(auto_now_add=True, db_index=True)

    def __str__(self) -> str:
        return self.thread_id
