"""The tables of assistants and their versions."""

import uuid

from django.contrib.postgres.indexes import GinIndex
from django.db import models

from agentserver.db.fields import DocumentField, JsonField
from agentserver.db.keys import ShortId

VERSIONED_FIELDS = ("graph_id", "name", "description", "config", "context", "metadata", "version")


class Definition(models.Model):
    """The fields that an assistant shares with each of its versions."""

    graph_id = models.TextField()
    name = models.TextField()
    description = models.TextField(null=True)
    config = DocumentField(default=dict)
    context = DocumentField(default=dict)
    metadata = DocumentField(default=dict)
    version = models.IntegerField(default=1)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return f"{self.name} (version {self.version})"


class Assistant(Definition):
    """A named configuration of a graph. It holds a copy of its current version."""

    assistant_id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    updated_at = models.DateTimeField(auto_now=True)
    # The tool registry's copy of what production runs get, so that a run costs no query for it.
    registry_tools = JsonField(default=list)

    class Meta:
        indexes = [
            GinIndex(fields=["metadata"], opclasses=["jsonb_path_ops"], name="assistant_metadata"),
            models.Index(fields=["created_at"], name="assistant_created"),
            models.Index(ShortId("assistant_id"), name="assistant_short_id"),
        ]


class AssistantVersion(Definition):
    """An assistant's definition as one change left it."""

    assistant = models.ForeignKey(Assistant, models.CASCADE, "versions", db_index=False)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["assistant", "version"], name="one_row_per_version")
        ]
