"""The feedback table."""

import uuid

from django.db import models

from agentserver.db.fields import JsonTextField


class Feedback(models.Model):
    """What was said of one run under one key. No foreign keys: it may outlive its run."""

    feedback_id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    run_id = models.UUIDField()
    thread_id = models.UUIDField(null=True, db_index=True, help_text="Empty for a stateless run.")
    key = models.TextField()
    score = models.FloatField(null=True)
    value = JsonTextField(null=True)
    comment = JsonTextField(null=True)  # Text, in a field that is encrypted at rest.
    correction = JsonTextField(null=True)
    metadata = JsonTextField(null=True)
    created_at = models.DateTimeField(auto_now_add=True, db_index=True)
    updated_at = models.DateTimeField(auto_now=True)

    class Meta:
        verbose_name_plural = "feedback"
        indexes = [models.Index(fields=["key", "created_at"], name="feedback_of_key")]
        constraints = [models.UniqueConstraint(fields=["run_id", "key"], name="one_row_per_key")]

    def __str__(self) -> str:
        return f"{self.key} of run {self.run_id}"
