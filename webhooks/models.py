"""The outbox: webhook deliveries, and the attempts to send each."""

from uuid import uuid4

from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from agentserver.db.fields import JsonTextField
from agentserver.db.keys import ShortId


class Delivery(models.Model):
    """One finished run's webhook. It outlives the run, so it holds ids and no foreign keys."""

    class Status(models.TextChoices):
        PENDING = "pending"
        DELIVERED = "delivered"
        FAILED = "failed"

    delivery_id = models.UUIDField(primary_key=True, default=uuid4)
    run_id = models.UUIDField(db_index=True)
    thread_id = models.UUIDField(db_index=True)
    url = models.TextField()
    receiver = models.TextField(help_text="The host and port, which share a limit on requests.")
    payload = JsonTextField(null=True)
    thread_deleted = models.BooleanField(default=False)
    status = models.TextField(choices=Status, default=Status.PENDING)
    attempt_count = models.PositiveIntegerField(default=0)
    created_at = models.DateTimeField(db_default=Now())
    queued_at = models.DateTimeField(db_default=Now(), help_text="When retries are counted from.")
    next_attempt_at = models.DateTimeField(null=True, db_default=Now())
    settled_at = models.DateTimeField(null=True)

    class Meta:
        verbose_name_plural = "deliveries"
        indexes = [
            models.Index(
                fields=["next_attempt_at"], condition=Q(status="pending"), name="delivery_due"
            ),
            models.Index(fields=["settled_at"], name="delivery_settled"),
            models.Index(fields=["created_at"], name="delivery_created"),
            models.Index(ShortId("delivery_id"), name="delivery_short_id"),
            models.Index(
                fields=["created_at"], condition=Q(status="failed"), name="delivery_failed"
            ),
        ]

    def __str__(self) -> str:
        return f"Run {self.run_id} to {self.receiver}"


class Attempt(models.Model):
    """The result of one try to send a delivery."""

    delivery = models.ForeignKey(Delivery, models.CASCADE, related_name="attempts")
    number = models.PositiveIntegerField()
    ended_at = models.DateTimeField(db_default=Now())
    seconds = models.FloatField()
    status_code = models.PositiveSmallIntegerField(null=True)
    error = models.TextField(blank=True)
    reply = JsonTextField(null=True, help_text="How the body of a refusal began.")

    class Meta:
        ordering = ["id"]

    def __str__(self) -> str:
        return f"Attempt {self.number}"
