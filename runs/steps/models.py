"""The steps of runs, what their model calls used, and what is kept of failures and stops."""

from typing import Any

from django.contrib.postgres.indexes import HashIndex
from django.db import models
from django.db.models import Q

from agentserver.db.fields import JsonField, JsonTextField
from runs.models import Run


def _goes_with_a_run(**options: Any) -> Any:
    """A foreign key that PostgreSQL cascades. Django cannot declare one, so the migration does."""
    return models.ForeignKey(
        Run, models.DO_NOTHING, related_name="+", db_constraint=False, db_index=False, **options
    )


def _dollars(**options: Any) -> Any:
    return models.DecimalField(max_digits=24, decimal_places=12, **options)


class StepKind(models.TextChoices):
    NODE = "node"
    MODEL = "model"
    TOOL = "tool"


class StepStatus(models.TextChoices):
    RUNNING = "running"
    SUCCESS = "success"
    ERROR = "error"
    INTERRUPTED = "interrupted"


class Step(models.Model):
    """A node, a model call or a tool call. It holds no payload.

    Read these through `runs.steps.reading`: the rows of a worker that died still say `running`.
    """

    pk = models.CompositePrimaryKey("run_id", "attempt", "number")
    run = _goes_with_a_run()
    started_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True)
    first_token_at = models.DateTimeField(null=True, help_text="Of a model call that streamed.")
    attempt = models.IntegerField()
    number = models.IntegerField(help_text="From 1 in each attempt, in order of start.")
    parent = models.IntegerField(null=True, help_text="The number of the step that it is in.")
    kind = models.TextField(choices=StepKind)
    name = models.TextField()
    status = models.TextField(choices=StepStatus)
    error = JsonTextField(null=True)

    # For a tool call, where the checkpoints have its arguments and its result: the task that made
    # the call, and the checkpoint from which that task started.
    tool_call_id = models.TextField(null=True)
    namespace = models.TextField(null=True)
    checkpoint_id = models.TextField(null=True)
    task_id = models.TextField(null=True)

    call: "ModelCall | None" = None
    """What a model call used. `runs.steps.reading` sets it."""

    class Meta:
        default_permissions = ()
        indexes = [models.Index(fields=["started_at"], name="step_first", condition=Q(number=1))]

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class ModelCall(models.Model):
    """What one model step used. It outlives its step and a rollback, and goes with its thread.

    The tokens are null if the provider reported none, and the cost if the price is not known.
    """

    pk = models.CompositePrimaryKey("thread_id", "run_id", "attempt", "number")
    thread_id = models.UUIDField()
    run_id = models.UUIDField()
    attempt = models.IntegerField()
    number = models.IntegerField()
    input_tokens = models.BigIntegerField(null=True, help_text="Cached ones included.")
    output_tokens = models.BigIntegerField(null=True, help_text="Reasoning included.")
    cached_tokens = models.BigIntegerField(null=True)
    reasoning_tokens = models.BigIntegerField(null=True)
    orphaned_at = models.DateTimeField(null=True, help_text="If it ended after its run had gone.")
    model = models.TextField()
    provider = models.TextField()
    cost_usd = _dollars(null=True)

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(
                fields=["orphaned_at"], name="call_orphaned", condition=Q(orphaned_at__isnull=False)
            )
        ]

    def __str__(self) -> str:
        return f"Call of {self.model}"


class UsageTotal(models.Model):
    """A day's model calls for one user, group, assistant and model. Nothing deletes these rows."""

    day = models.DateField(help_text="In UTC, when the calls ended.")
    # A hash, since an identity may be longer than a B-tree's row.
    key = models.UUIDField(help_text="Stands for the six columns that follow.")
    user_id = models.TextField()
    fairness_group = models.TextField()
    assistant_id = models.UUIDField()
    graph_id = models.TextField()
    model = models.TextField()
    provider = models.TextField()

    calls = models.BigIntegerField()
    unpriced_calls = models.BigIntegerField(help_text="Those that `cost_usd` leaves out.")
    unmeasured_calls = models.BigIntegerField(help_text="The unpriced that reported no tokens.")
    input_tokens = models.BigIntegerField()
    output_tokens = models.BigIntegerField()
    cached_tokens = models.BigIntegerField()
    reasoning_tokens = models.BigIntegerField()
    cost_usd = _dollars()

    class Meta:
        default_permissions = ("view",)
        constraints = [models.UniqueConstraint(fields=["day", "key"], name="one_total_per_day")]
        indexes = [
            models.Index(fields=["fairness_group", "day"], name="total_of_group"),
            HashIndex(fields=["user_id"], name="total_of_user"),
        ]

    def __str__(self) -> str:
        return f"{self.model} on {self.day}"


class Failure(models.Model):
    """Why a run ended as `error` or `timeout`. Only staff see these rows."""

    run_id = models.UUIDField(primary_key=True)
    kept_with = _goes_with_a_run(null=True, help_text="Empty if the run was stateless.")
    at = models.DateTimeField(db_index=True)
    thread_id = models.UUIDField()
    assistant_id = models.UUIDField()
    graph_id = models.TextField()
    cron_id = models.UUIDField(null=True)
    kind = models.TextField(help_text="The exception's class.")
    node = models.TextField(help_text="As in outer/inner. Empty if it was in no node.")
    message = JsonTextField()  # Text, in a field that is encrypted at rest.
    traceback = JsonTextField(null=True, help_text="See runs.steps.tracebacks.")

    class Meta:
        default_permissions = ("view",)
        indexes = [models.Index(fields=["kept_with"], name="failure_of_run")]

    def __str__(self) -> str:
        return f"{self.kind} in run {self.run_id}"


class InFlight(models.Model):
    """The steps that were under way when an attempt was stopped.

    Like the audit trail, it holds no content and outlives the run.
    """

    pk = models.CompositePrimaryKey("run_id", "attempt")
    run_id = models.UUIDField()
    attempt = models.IntegerField()
    at = models.DateTimeField(db_index=True)
    steps = JsonField(help_text="By their number.")

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.run_id}, attempt {self.attempt}"
