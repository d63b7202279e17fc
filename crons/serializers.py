"""Request and response bodies of the cron routes."""

from datetime import datetime
from typing import Any

from django.utils import timezone
from rest_framework import serializers

from agentserver.api.errors import Invalid
from agentserver.api.serializers import Id, Names, Object, Options, Sorting, Text
from agentserver.encoding import Json
from crons import firing, schedule
from crons.models import Cron, OnRunCompleted
from runs.serializers import RunFields

_RUN_OPTIONS = RunFields._declared_fields.keys() - {
    *("assistant_id", "metadata", "on_completion", "on_disconnect", "if_not_exists"),
}
_SORT_FIELDS = (
    *("cron_id", "assistant_id", "thread_id", "created_at", "updated_at", "next_run_date"),
    "end_time",
)


class Payload(Object):
    """A cron's run request as clients see it, with its assistant and metadata."""

    def get_attribute(self, cron: Cron) -> Json:
        return {**cron.payload, "assistant_id": str(cron.assistant_id), "metadata": cron.metadata}


class NextRunDate(serializers.DateTimeField):
    """When a cron is next due. The stored time of a disabled one stands still, and may be past."""

    def get_attribute(self, cron: Cron) -> datetime | None:
        due, now = cron.next_run_date, timezone.now()
        if cron.enabled or not due or due > now:
            return due
        try:
            return firing.unless_ended(cron, schedule.next_due(cron.schedule, cron.timezone, now))
        except Invalid:  # This process cannot load its time zone.
            return due


class CronSerializer(serializers.ModelSerializer):
    assistant_id = Id()
    thread_id = Id(allow_null=True)
    payload = Payload()
    next_run_date = NextRunDate(allow_null=True)

    class Meta:
        model = Cron
        fields: tuple[str, ...] = (
            *("cron_id", "assistant_id", "thread_id", "schedule", "timezone", "end_time"),
            *("enabled", "on_run_completed", "payload", "metadata", "user_id", "created_at"),
            *("updated_at", "next_run_date", "last_fired_at", "last_run_id", "last_error"),
        )


class SelectableCron(CronSerializer):
    now = serializers.SerializerMethodField()

    class Meta(CronSerializer.Meta):
        fields = (*CronSerializer.Meta.fields, "now")

    def get_now(self, cron: Cron) -> datetime:
        return timezone.now()


class CronPatch(RunFields):
    """Changes to a cron. Run options are also gathered under `payload`, without defaults."""

    assistant_id: Any = None
    on_completion: Any = None
    on_disconnect: Any = None
    if_not_exists: Any = None

    schedule = Text(required=False, max_length=256, help_text="A cron expression.")
    timezone = Text(required=False, max_length=64, help_text="An IANA name. Default: UTC.")
    end_time = serializers.DateTimeField(required=False, allow_null=True)
    enabled = serializers.BooleanField(required=False)
    on_run_completed = serializers.ChoiceField(OnRunCompleted.values, required=False)

    def to_internal_value(self, data: Any) -> Json:
        given = super().to_internal_value(data)
        sent = {name: data[name] for name in data if name in _RUN_OPTIONS}
        return {**given, "payload": {name: item for name, item in sent.items() if item is not None}}

    def validate_end_time(self, moment: datetime | None) -> datetime | None:
        # Nearer the calendar's ends, a change of time zone overflows.
        if moment and not 1970 <= moment.year <= 9998:
            raise serializers.ValidationError("Must be between the years 1970 and 9998.")
        return moment


class CronCreate(CronPatch):
    assistant_id = Text(help_text="An assistant's id, or a graph's name.")
    schedule = Text(max_length=256, help_text="A cron expression.")


class CronFilters(Options):
    assistant_id = Text(required=False, help_text="An assistant's id, or a graph's name.")
    thread_id = Id(required=False)
    enabled = serializers.BooleanField(required=False)
    metadata = Object(required=False)


class CronSearch(CronFilters, Sorting):
    sort_by = serializers.ChoiceField(_SORT_FIELDS, default="created_at")
    select = Names(SelectableCron.Meta.fields, required=False)
