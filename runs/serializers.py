"""The shapes of requests and responses about runs."""

from typing import Any, cast

from django.conf import settings
from rest_framework import serializers

from agentserver import compat
from agentserver.api.errors import Invalid
from agentserver.api.serializers import (
    Anything,
    Id,
    Items,
    Names,
    Object,
    Options,
    Paging,
    Text,
    validated,
)
from agentserver.encoding import Json
from agentserver.graphs.runconfig import Config, without
from runs.feedback.serializers import FeedbackKeys
from runs.models import CancelAction, Run, RunStatus, Strategy
from runs.options import KEEP_STOPPED_ANSWER, RunOptions
from threads.commands import CommandShape
from threads.serializers import AtCheckpoint, Checkpoint
from webhooks import policy

STREAM_MODES = (
    *("values", "updates", "messages", "messages-tuple", "custom", "events", "debug", "tasks"),
    *("checkpoints", "tools", "lifecycle"),
)
THREAD_STREAM_MODES = ("run_modes", "lifecycle", "state_update")

_LONGEST_DELAY_SECONDS = 10 * 365 * 86400


class Kwargs(Object):
    def get_attribute(self, run: Run) -> Json:
        ids = {"run_id": run.pk, "thread_id": run.thread_id}
        config = {**run.config, "configurable": {**run.config["configurable"], **ids}}
        config["metadata"] = {**config.get("metadata", {}), **run.metadata}
        return {**run.kwargs, "config": config, "temporary": run.discard_after_seconds is not None}


class RunSerializer(serializers.ModelSerializer):
    thread_id = Id()
    kwargs = Kwargs()

    class Meta:
        model = Run
        fields = (
            *("run_id", "thread_id", "assistant_id", "assistant_version", "created_at"),
            *("updated_at", "status", "metadata", "kwargs", "multitask_strategy", "cancel_reason"),
            *("priority", "fairness_group", "parent_run_id"),
        )


class Breakpoints(Names):
    """Node names, or "*" for all."""

    def to_internal_value(self, data: Any) -> Any:
        return "*" if data == "*" else super().to_internal_value(data)


class Tracer(Options):
    project_name = Text(required=False)
    example_id = Id(required=False)


class RunFields(AtCheckpoint):
    """The fields that describe a run, here and in a cron."""

    assistant_id = Text(help_text="An assistant's id, or a graph's name.")
    input = Anything(required=False)
    command = CommandShape(required=False)
    metadata = Object(required=False)
    config = Config(required=False)
    context = Object(required=False)  # type: ignore[assignment]
    stream_mode = Names(STREAM_MODES, default=lambda: ["values"])
    stream_subgraphs = serializers.BooleanField(default=False)
    stream_resumable = serializers.BooleanField(default=True, help_text="Every stream is.")
    interrupt_before = Breakpoints(required=False)
    interrupt_after = Breakpoints(required=False)
    durability = serializers.ChoiceField(["sync", "async", "exit"], required=False)
    checkpoint_during = serializers.BooleanField(required=False)
    strict_resume = serializers.BooleanField(default=False)
    keep_stopped_answer = serializers.BooleanField(
        required=False,
        help_text="If the run is cancelled, keep the text that it had streamed as an AI message. "
        "It may also be sent in config.configurable.",
    )
    multitask_strategy = serializers.ChoiceField(Strategy.values, default=Strategy.ENQUEUE.value)
    if_not_exists = serializers.ChoiceField(["reject", "create"], default="reject")
    on_completion = serializers.ChoiceField(["delete", "keep"], default="delete")
    on_disconnect = serializers.ChoiceField(["continue", "cancel"], default="continue")
    after_seconds = serializers.FloatField(min_value=0, max_value=_LONGEST_DELAY_SECONDS, default=0)
    webhook = Text(required=False)
    feedback_keys = FeedbackKeys(required=False)
    langsmith_tracer = Tracer(required=False)

    def validate_strict_resume(self, wanted: bool) -> bool:
        if wanted and not compat.strict_resume.available:
            raise serializers.ValidationError(compat.strict_resume.refusal)
        return wanted

    def validate_stream_mode(self, modes: list[str]) -> list[str]:
        if "tools" in modes and not compat.tool_events.available:
            raise serializers.ValidationError(compat.tool_events.refusal)
        return modes

    def validate_webhook(self, url: str) -> str:
        policy.checked_url(url)
        return url

    def validate(self, given: Json) -> Json:
        given = super().validate(given)
        if given.get("command"):
            given.pop("input", None)  # Chat clients send the whole conversation with an answer.
        self._lift_keep_stopped_answer(given)
        if "checkpoint" not in given and (
            configurable := given.get("config", {}).get("configurable")
        ):
            try:
                given["checkpoint"] = validated(Checkpoint, configurable) or None
            except serializers.ValidationError as error:
                raise serializers.ValidationError({"config.configurable": error.detail}) from None
        given.setdefault("durability", "async" if given.get("checkpoint_during", True) else "exit")
        return given

    def _lift_keep_stopped_answer(self, given: Json) -> None:
        """Take the option out of the config, where the SDKs send it for want of an argument."""
        config = given.get("config", {})
        if (wish := config.get("configurable", {}).get(KEEP_STOPPED_ANSWER)) is None:
            return
        if not isinstance(wish, bool):
            where = f"config.configurable.{KEEP_STOPPED_ANSWER}"
            raise serializers.ValidationError({where: "Must be true or false."})
        given["config"] = without(config, KEEP_STOPPED_ANSWER)
        given.setdefault(KEEP_STOPPED_ANSWER, wish)


class RunCreate(RunFields):
    def validate(self, given: Json) -> Any:
        return RunOptions.of(super().validate(given))


def run_options(body: Json) -> RunOptions:
    """Check a run's options, as the API would check a request's body."""
    return cast(RunOptions, validated(RunCreate, body))


class BatchItem(RunCreate):
    thread_id = Id(required=False)


class Batch(Options):
    runs = Items(child=BatchItem(), min_length=1, max_length=settings.MAX_BATCH_SIZE)

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, list) and len(data) > settings.MAX_BATCH_SIZE:
            raise Invalid(f"body: A batch holds at most {settings.MAX_BATCH_SIZE} runs.")
        return super().to_internal_value({"runs": data})


class RunListing(Paging):
    status = serializers.ChoiceField(RunStatus.values, required=False)
    select = Names(RunSerializer.Meta.fields, required=False)


class CancelOptions(Options):
    action = serializers.ChoiceField(CancelAction.values, default=CancelAction.INTERRUPT.value)


class CancelOneOptions(CancelOptions):
    wait = serializers.BooleanField(default=False)


class BulkCancel(Options):
    status = serializers.ChoiceField(["pending", "running", "all"], required=False)
    thread_id = Id(required=False)
    run_ids = Items(child=Id(), required=False, min_length=1, max_length=settings.MAX_BATCH_SIZE)

    def validate(self, given: Json) -> Json:
        if given.keys() not in ({"status"}, {"thread_id", "run_ids"}):
            raise serializers.ValidationError("Send either status, or thread_id with run_ids.")
        return given


class JoinOptions(Options):
    cancel_on_disconnect = serializers.BooleanField(default=False)


class JoinStreamOptions(JoinOptions):
    stream_mode = Names(STREAM_MODES, required=False)


class ThreadStreamOptions(Options):
    stream_modes = Names(THREAD_STREAM_MODES, required=False)
    stream_mode = Names(THREAD_STREAM_MODES, required=False, help_text="The same, as SDKs name it.")
