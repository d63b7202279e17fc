"""The cron table: each schedule, its run request and its last firing."""

import uuid

from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Q

from agentserver.db.fields import DocumentField, JsonTextField
from agentserver.db.keys import ShortId
from assistants.models import Assistant
from threads.models import Thread


class OnRunCompleted(models.TextChoices):
    DELETE = "delete"
    KEEP = "keep"


class Cron(models.Model):
    """A run that starts on a schedule. Its row is locked after its thread's."""

    cron_id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    assistant = models.ForeignKey(Assistant, models.DO_NOTHING, related_name="+")
    thread = models.ForeignKey(Thread, models.DO_NOTHING, related_name="+", null=True)
    schedule = models.TextField()
    timezone = models.TextField(null=True)
    end_time = models.DateTimeField(null=True)
    enabled = models.BooleanField(default=True)
    on_run_completed = models.TextField(choices=OnRunCompleted, null=True)
    payload = JsonTextField(default=dict, help_text="The body of the request that starts each run.")
    metadata = DocumentField(default=dict)
    user_id = models.TextField(null=True)
    # For the graph and never for a client: the fields of the user whom the runs act for.
    creator = JsonTextField(null=True, editable=False)
    created_at = models.DateTimeField()
    updated_at = models.DateTimeField()

    next_run_date = models.DateTimeField(null=True, help_text="Empty once the schedule has ended.")
    last_fired_at = models.DateTimeField(null=True)
    last_run_id = models.UUIDField(null=True)
    last_error = models.TextField(null=True, help_text="Why the last firing started no run.")

    class Meta:
        indexes = [
            models.Index(fields=["next_run_date"], name="cron_due", condition=Q(enabled=True)),
            models.Index(fields=["created_at"], name="cron_created"),
            models.Index(ShortId("cron_id"), name="cron_short_id"),
            GinIndex(fields=["metadata"], opclasses=["jsonb_path_ops"], name="cron_metadata"),
        ]

    def __str__(self) -> str:
        return f"{self.schedule} ({self.cron_id})"
