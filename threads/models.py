"""Threads, and the pages of their values."""

import uuid
from datetime import datetime
from typing import ClassVar

from django.contrib.postgres.indexes import GinIndex
from django.db import models
from django.db.models import Q
from django.utils import timezone

from agentserver.db.fields import (
    DigestField,
    DocumentField,
    JsonField,
    JsonTextField,
    MarkedJsonTextField,
)
from agentserver.db.keys import ShortId
from agentserver.encoding import Json
from agentserver.events.entries import EventId


class ThreadStatus(models.TextChoices):
    IDLE = "idle"
    BUSY = "busy"
    INTERRUPTED = "interrupted"
    ERROR = "error"


class TtlStrategy(models.TextChoices):
    DELETE = "delete"
    KEEP_LATEST = "keep_latest"


class VisibleThreads(models.Manager["Thread"]):
    def get_queryset(self) -> models.QuerySet["Thread"]:
        return super().get_queryset().filter(discarded=False)


class Thread(models.Model):
    """A conversation. Its row is also the lock that everything which changes it must hold."""

    thread_id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    created_at = models.DateTimeField()
    updated_at = models.DateTimeField()
    state_updated_at = models.DateTimeField()
    metadata = DocumentField(default=dict)
    status = models.TextField(choices=ThreadStatus, default=ThreadStatus.IDLE)
    # What the status is whenever no run is unfinished.
    resting_status = models.TextField(choices=ThreadStatus, default=ThreadStatus.IDLE)
    # Why the last run to fail did so. It is current only while the status is `error`.
    error = DocumentField(null=True)

    # A copy of the state as the last run or edit left it. See threads.values.
    values = MarkedJsonTextField(null=True)
    paged_lists = JsonField(default=dict)
    interrupts = JsonTextField(default=dict)
    # Set while there are interrupts. Unlike them it is never encrypted, so it can be indexed.
    waiting_since = models.DateTimeField(null=True)
    # For each interrupt, when it was raised and what came before it. See threads.questions.
    asked = JsonField(null=True)
    checkpoint_id = models.TextField(null=True)
    config = DocumentField(default=dict)
    # The config of a run that has started and not ended: its graph reads the state meanwhile.
    run_config = DocumentField(null=True)

    # The queue, kept by runs.lifecycle. `ready_at` is set only while nothing is running.
    unfinished_runs = models.IntegerField(default=0)
    running_run_id = models.UUIDField(null=True)
    next_run_id = models.UUIDField(null=True)
    ready_at = models.DateTimeField(null=True)
    # The next run's lane, from when that run is due. See runs.queue.
    next_graph = models.TextField(null=True)
    next_suspect = models.BooleanField(null=True)
    next_depth = models.SmallIntegerField(null=True)
    next_priority = models.SmallIntegerField(null=True)
    next_group = models.TextField(null=True)
    # What the project's `@priority.assign` gave for this thread.
    priority_settings = JsonField(null=True)

    # Where the event log should end, and the last run's closing events.
    log_epoch = models.BigIntegerField(default=0)
    log_number = models.IntegerField(default=0)
    log_closing = DocumentField(null=True)

    ttl_minutes = models.FloatField(null=True)
    ttl_strategy = models.TextField(choices=TtlStrategy, null=True)
    expires_at = models.DateTimeField(null=True)
    # When its history may next be over the limits. See threads.retention.
    history_due_at = models.DateTimeField(null=True)
    # A finished stateless run's thread: hidden, and kept until `expires_at` for its waiters.
    discarded = models.BooleanField(default=False)

    objects: ClassVar[VisibleThreads] = VisibleThreads()
    with_discarded: ClassVar[models.Manager["Thread"]] = models.Manager()

    now: datetime
    """Set by `threads.access.lock`: the database's time, and later than any change so far."""

    class Meta:
        indexes = [
            GinIndex(
                fields=["metadata"],
                opclasses=["jsonb_path_ops"],
                name="thread_metadata",
                gin_pending_list_limit=256,
            ),
            models.Index(ShortId("thread_id"), name="thread_short_id"),
            models.Index(fields=["created_at"], name="thread_created"),
            models.Index(fields=["updated_at"], name="thread_updated"),
            models.Index(fields=["state_updated_at"], name="thread_state_updated"),
            models.Index(fields=["status", "updated_at"], name="thread_status"),
            models.Index(
                fields=["waiting_since"],
                name="thread_asking",
                condition=Q(waiting_since__isnull=False),
            ),
            models.Index(
                fields=["next_priority", "ready_at"],
                name="thread_due",
                condition=Q(ready_at__isnull=False),
            ),
            models.Index(
                *("next_graph", "next_suspect", "next_depth", "next_priority"),
                models.Func(
                    "next_group",
                    0,
                    function="hashtextextended",
                    output_field=models.BigIntegerField(),
                ),
                "ready_at",
                name="thread_in_line",
                condition=Q(next_graph__isnull=False, next_run_id__isnull=False),
            ),
            models.Index(
                fields=["expires_at"], name="thread_expiry", condition=Q(expires_at__isnull=False)
            ),
            models.Index(
                fields=["history_due_at"],
                name="thread_history_due",
                condition=Q(history_due_at__isnull=False),
            ),
        ]

    def __str__(self) -> str:
        return str(self.thread_id)

    @property
    def version(self) -> tuple[datetime, uuid.UUID | None]:
        """Differs after any change to the thread's state, metadata or queue."""
        return self.updated_at, self.running_run_id

    @property
    def is_paused(self) -> bool:
        """Whether its last run left a question to answer, or steps to do."""
        return bool(self.waiting_since) or self.resting_status == ThreadStatus.INTERRUPTED

    @property
    def is_working(self) -> bool:
        """Whether a run is executing or due. One that is scheduled for later does not count."""
        now = vars(self).get("now") or timezone.now()
        return bool(self.running_run_id or (self.ready_at and self.ready_at <= now))

    @property
    def log_tail(self) -> EventId:
        return EventId(self.log_epoch, self.log_number)

    @property
    def state_config(self) -> Json:
        """The config of whatever wrote the state last."""
        return self.run_config or self.config

    @property
    def graph_id(self) -> str | None:
        written_by = self.state_config.get("configurable", {}).get("graph_id")
        return written_by or self.metadata.get("graph_id")


class ValuePage(models.Model):
    """A part of a thread's values that later turns need not write again. See threads.pages."""

    thread = models.ForeignKey(Thread, models.DO_NOTHING, related_name="+", db_index=False)
    key = models.TextField()
    number = models.IntegerField()
    items = JsonTextField()
    digest = DigestField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["thread", "key", "number"], name="one_row_per_page")
        ]

    def __str__(self) -> str:
        return f"{self.key}, page {self.number}"
