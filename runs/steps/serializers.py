"""The shapes of a run's steps and usage."""

from django.conf import settings
from rest_framework import serializers

from agentserver.api.serializers import Paging
from agentserver.encoding import Json
from runs.steps.models import Step, StepKind, StepStatus
from runs.steps.reading import TOKENS


class StepListing(Paging):
    limit = serializers.IntegerField(
        default=min(100, settings.MAX_PAGE_SIZE), min_value=1, max_value=settings.MAX_PAGE_SIZE
    )


class StepError(serializers.Serializer):
    error = serializers.CharField(help_text="The exception's class.")
    message = serializers.CharField(
        allow_null=True, help_text="Null for a user of the app, unless this error ended the run."
    )


class StepShape(serializers.Serializer):
    """A node, a model call or a tool call. Fields that are not of its kind are null."""

    step_id = serializers.CharField(help_text="Unique within the run.")
    parent_id = serializers.CharField(allow_null=True)
    attempt = serializers.IntegerField()
    kind = serializers.ChoiceField(StepKind.values)
    name = serializers.CharField()
    status = serializers.ChoiceField(StepStatus.values)
    started_at = serializers.DateTimeField()
    ended_at = serializers.DateTimeField(allow_null=True)
    error = StepError(allow_null=True)
    model = serializers.CharField(allow_null=True)
    time_to_first_token_ms = serializers.FloatField(allow_null=True)
    input_tokens = serializers.IntegerField(allow_null=True)
    output_tokens = serializers.IntegerField(allow_null=True)
    cached_tokens = serializers.IntegerField(allow_null=True)
    reasoning_tokens = serializers.IntegerField(allow_null=True)
    cost_usd = serializers.FloatField(allow_null=True)
    tool_call_id = serializers.CharField(allow_null=True)
    checkpoint_ns = serializers.CharField(allow_null=True)
    checkpoint_id = serializers.CharField(allow_null=True)
    task_id = serializers.CharField(allow_null=True)


def shown(step: Step) -> Json:
    """A step as `StepShape` describes it."""
    call, first = step.call, step.first_token_at
    return {
        "step_id": f"{step.attempt}.{step.number}",
        "parent_id": step.parent and f"{step.attempt}.{step.parent}",
        "attempt": step.attempt,
        "kind": step.kind,
        "name": step.name,
        "status": step.status,
        "started_at": step.started_at,
        "ended_at": step.ended_at,
        "error": step.error,
        "model": call.model if call else step.name if step.kind == StepKind.MODEL else None,
        "time_to_first_token_ms": first
        and round((first - step.started_at).total_seconds() * 1e3, 3),
        **{name: getattr(call, name, None) for name in TOKENS},
        "cost_usd": None if not call or call.cost_usd is None else float(call.cost_usd),
        "tool_call_id": step.tool_call_id,
        "checkpoint_ns": step.namespace,
        "checkpoint_id": step.checkpoint_id,
        "task_id": step.task_id,
    }


class ModelUsage(serializers.Serializer):
    input_tokens = serializers.IntegerField(help_text="Cached ones included.")
    output_tokens = serializers.IntegerField(help_text="Reasoning included.")
    cached_tokens = serializers.IntegerField()
    reasoning_tokens = serializers.IntegerField()
    cost_usd = serializers.FloatField(allow_null=True, help_text="Null if no call has a price.")
    calls = serializers.IntegerField()
    unpriced_calls = serializers.IntegerField(help_text="Those that `cost_usd` leaves out.")
    unmeasured_calls = serializers.IntegerField(help_text="The unpriced that reported no tokens.")


class RunUsage(ModelUsage):
    interrupted_calls = serializers.IntegerField(
        help_text="Calls that were cut short before they reported usage. They are not in `calls`."
    )
    by_model = serializers.DictField(child=ModelUsage())
