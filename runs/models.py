"""Runs, their leases and workers, and the audit trail."""

import uuid
from datetime import datetime
from typing import NamedTuple

from django.contrib.postgres.indexes import HashIndex
from django.db import models
from django.db.models import Q

from agentserver.auth.callers import User
from agentserver.db.fields import DocumentField, JsonField, JsonTextField
from agentserver.db.keys import NameKey, ShortId
from runs.options import ExecutionOptions
from threads.models import Thread


class RunStatus(models.TextChoices):
    PENDING = "pending"
    RUNNING = "running"
    SUCCESS = "success"
    ERROR = "error"
    TIMEOUT = "timeout"
    INTERRUPTED = "interrupted"


UNFINISHED = (RunStatus.PENDING, RunStatus.RUNNING)
DEFAULT_GROUP = "default"

_HAS_USER = ~Q(user_id="")


class Strategy(models.TextChoices):
    ENQUEUE = "enqueue"
    REJECT = "reject"
    INTERRUPT = "interrupt"
    ROLLBACK = "rollback"


class CancelAction(models.TextChoices):
    INTERRUPT = "interrupt"
    ROLLBACK = "rollback"


class Cause(models.TextChoices):
    """Who or what moved a run on."""

    USER = "user"
    STAFF = "staff"
    CRON = "cron"
    WORKER = "worker"
    STRATEGY = "strategy", "Superseded"
    DISCONNECT = "disconnect"
    TIMEOUT = "timeout"
    LOST_LEASE = "lost_lease"
    SHUTDOWN = "shutdown"
    PARENT = "parent", "Parent stopped"
    LIMIT = "limit", "Limit reached"


class Admitted(NamedTuple):
    """How things stood before any worker knew of a run. Its waiter need look only at what's new."""

    monotonic_time: float
    thread_updated_at: datetime


class Run(models.Model):
    """One request to execute a graph on a thread. Only `runs.lifecycle` changes its status."""

    run_id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    thread = models.ForeignKey(Thread, models.DO_NOTHING, related_name="runs", db_index=False)
    # No foreign key: the run has its own copy of the config, and outlives the assistant.
    assistant_id = models.UUIDField()
    assistant_version = models.IntegerField()
    graph_id = models.TextField()
    status = models.TextField(choices=RunStatus, default=RunStatus.PENDING)
    multitask_strategy = models.TextField(choices=Strategy, default=Strategy.ENQUEUE)
    metadata = DocumentField(default=dict)
    config = DocumentField(default=dict)
    kwargs = JsonTextField(default=dict)
    webhook = models.TextField(null=True)
    user_id = models.TextField(default="")
    # For the graph and never for a client: the user's fields, and values from headers.
    private = JsonTextField(default=dict)
    # How long the thread outlives this run, if the run is stateless.
    discard_after_seconds = models.FloatField(null=True)

    # These are null on a run that an earlier release admitted. See runs.queue.
    priority = models.SmallIntegerField(null=True, default=0)
    fairness_group = models.TextField(null=True, default=DEFAULT_GROUP)
    # The run whose graph started this one.
    parent_run_id = models.UUIDField(null=True)
    # It may have killed a process, so its next attempt shares none.
    suspect = models.BooleanField(null=True)

    created_at = models.DateTimeField()
    updated_at = models.DateTimeField()
    due_at = models.DateTimeField()
    started_at = models.DateTimeField(null=True)
    ended_at = models.DateTimeField(null=True)

    # Rises with each claim. It is the fencing token: a write must name the current one.
    attempt = models.IntegerField(default=0)
    # The retries that it has spent, and how often its lease has lapsed. See runs.losses.
    crashes = models.IntegerField(default=0)
    lapses = models.IntegerField(null=True)
    worker = models.TextField(default="")
    # What the thread looked like before a command was sent. See runs.execution.resumption.
    before_command = JsonField(null=True)

    cancel_action = models.TextField(choices=CancelAction, null=True)
    cancel_reason = models.TextField(choices=Cause, null=True)
    cancelled_by = models.TextField(default="")
    superseded_by = models.UUIDField(null=True)

    error = DocumentField(null=True)
    checkpoint_id = models.TextField(null=True)
    # The state's keys that are not in the graph's output schema. Null until an attempt has ended.
    private_keys = JsonField(null=True)
    first_epoch = models.BigIntegerField(null=True)
    log_closing = DocumentField(null=True)

    admitted: Admitted | None = None
    """Only on the instance that admission made."""

    class Meta:
        indexes = [
            models.Index(fields=["thread", "created_at"], name="run_of_thread"),
            models.Index(fields=["created_at"], name="run_created"),
            models.Index(ShortId("run_id"), name="run_short_id"),
            models.Index(NameKey("user_id"), "created_at", name="run_of_user", condition=_HAS_USER),
            models.Index(
                fields=["status", "created_at"],
                name="run_unsuccessful",
                condition=Q(status__in=["error", "timeout", "interrupted"]),
            ),
            models.Index(
                fields=["thread", "due_at"], name="run_queue", condition=Q(status="pending")
            ),
            models.Index(
                fields=["fairness_group"], name="run_backlog", condition=Q(status="pending")
            ),
            models.Index(
                fields=["parent_run_id"],
                name="run_children",
                condition=Q(parent_run_id__isnull=False),
            ),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["thread"], condition=Q(status="running"), name="one_running_run_per_thread"
            )
        ]

    def __str__(self) -> str:
        return str(self.run_id)

    @property
    def finished(self) -> bool:
        return self.status not in UNFINISHED

    @property
    def options(self) -> ExecutionOptions:
        return ExecutionOptions.of(self.kwargs)

    @property
    def cron_id(self) -> str | None:
        """The cron that started it, or the run that it follows up. No client can set this."""
        return self.config.get("configurable", {}).get("cron_id")

    @property
    def user(self) -> User | None:
        return User(fields) if (fields := self.private.get("user")) else None


class Lease(models.Model):
    """A worker's hold on a running run, on the database's clock.

    It has a row of its own so that renewing it never waits for the fence's lock on the run.
    """

    run_id = models.UUIDField(primary_key=True)
    thread_id = models.UUIDField()
    attempt = models.IntegerField()
    expires_at = models.DateTimeField()
    deadline = models.DateTimeField()
    claim_number = models.BigIntegerField(null=True)
    depth = models.SmallIntegerField(null=True)
    loss = models.JSONField(null=True, help_text="A runs.losses.Loss, once it has been lost.")

    def __str__(self) -> str:
        return f"{self.run_id}, attempt {self.attempt}"


class ClaimCounter(models.Model):
    """One row that numbers the claims made under a limit, so that no two take the same room."""

    number = models.BigIntegerField()

    def __str__(self) -> str:
        return str(self.number)


class Wait(models.Model):
    """A request with which a run waits for another. It lapses when either of them ends."""

    request_id = models.UUIDField(primary_key=True)
    waiter_id = models.UUIDField(db_index=True)
    attempt = models.IntegerField()
    waiter_thread_id = models.UUIDField()
    run_id = models.UUIDField()
    thread_id = models.UUIDField(db_index=True)
    depth = models.SmallIntegerField()

    def __str__(self) -> str:
        return f"{self.waiter_id} waits for {self.run_id}"


class Pause(models.Model):
    """A graph or a group whose runs are accepted but not started."""

    class Kind(models.TextChoices):
        GRAPH = "graph"
        GROUP = "group"

    kind = models.TextField(choices=Kind)
    name = models.TextField()
    staff = models.TextField()
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["kind", "name"], name="one_pause")]

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class WorkerProcess(models.Model):
    """A worker's last sign of life."""

    name = models.TextField(primary_key=True)
    slots = models.IntegerField()
    active = models.IntegerField()
    seen_at = models.DateTimeField()
    graphs = models.JSONField(null=True, help_text="Null from an earlier release, which takes any.")
    pid = models.IntegerField(null=True)
    vouched_until = models.DateTimeField(null=True, help_text="Its supervisor knows it is alive.")

    class Meta:
        verbose_name_plural = "worker processes"

    def __str__(self) -> str:
        return self.name


STOPPED = Q(status__in=["interrupted", "rollback", "timeout", "deleted"]) | Q(
    cause__in=["lost_lease", "shutdown"]
)
"""The transitions by which something other than its graph ended a run, or an attempt at it."""

BY_ANOTHER = ~Q(actor="") & ~Q(actor=models.F("user_id"))
"""The transitions that someone other than the run's own user caused."""

_QUEUED = Q(status="pending")
_UNUSUAL = Q(status__in=["error", "timeout", "interrupted", "cancelling", "rollback", "deleted"])


class Transition(models.Model):
    """The audit trail. Rows hold no content, outlive their run, and cannot be updated."""

    CANCELLING = "cancelling"
    ROLLED_BACK = "rollback"
    DELETED = "deleted"

    at = models.DateTimeField()
    run_id = models.UUIDField()
    thread_id = models.UUIDField()
    assistant_id = models.UUIDField()
    user_id = models.TextField(help_text="Who started the run.")
    status = models.TextField(help_text="A run status, cancelling, rollback or deleted.")
    cause = models.TextField(choices=Cause)
    actor = models.TextField(help_text="The user or staff member behind the cause.")
    superseded_by = models.UUIDField(null=True)
    worker = models.TextField()
    attempt = models.IntegerField()
    checkpoint_id = models.TextField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["run_id"], name="transition_of_run"),
            models.Index(fields=["at"], name="transition_time"),
            # For the admin's filters. A run that succeeds adds to none of these.
            models.Index(fields=["status", "at"], name="transition_unusual", condition=_UNUSUAL),
            models.Index(fields=["at"], name="stop_time", condition=STOPPED),
            models.Index(fields=["cause", "at"], name="stop_cause", condition=STOPPED),
            models.Index(fields=["assistant_id", "at"], name="stop_assistant", condition=STOPPED),
            # A hash, since an identity may be longer than a B-tree's row.
            HashIndex(fields=["user_id"], name="stop_user", condition=STOPPED & ~Q(user_id="")),
            # For the admin's search, which finds a run's other rows through the one that queued it.
            models.Index(ShortId("run_id"), name="transition_short_run", condition=_QUEUED),
            models.Index(ShortId("thread_id"), name="transition_short_thread", condition=_QUEUED),
            models.Index(NameKey("user_id"), "at", name="transition_of_user", condition=_HAS_USER),
            models.Index(NameKey("actor"), "at", name="transition_of_actor", condition=BY_ANOTHER),
        ]

    def __str__(self) -> str:
        return f"{self.run_id}: {self.status}"


class IdempotencyKey(models.Model):
    digest = models.TextField(primary_key=True, help_text="Of the user and the key.")
    fingerprint = models.TextField(help_text="Of the request.")
    run_id = models.UUIDField()
    expires_at = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return self.digest
