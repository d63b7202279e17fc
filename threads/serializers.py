"""The shapes of requests and responses about threads."""

from typing import Any

from django.conf import settings
from rest_framework import serializers

from agentserver.api.serializers import (
    Anything,
    Entries,
    Id,
    Items,
    Names,
    Object,
    Options,
    Sorting,
    Text,
    validated,
)
from agentserver.encoding import Json
from agentserver.graphs import runconfig
from threads import extraction, messages, values
from threads.commands import CommandShape
from threads.config import LONGEST_TTL_MINUTES
from threads.models import Thread, ThreadStatus, TtlStrategy
from threads.snapshots import STATE_FIELDS

_MOST_EXTRACTED_PATHS = 10


class Values(Anything):
    def get_attribute(self, thread: Thread) -> Any:
        return values.whole(thread)


class Context(Object):
    def get_attribute(self, thread: Thread) -> Json:
        return runconfig.own_values(thread.config.get("configurable", {}))


class Error(Anything):
    def get_attribute(self, thread: Thread) -> Json | None:
        return thread.error if thread.status == ThreadStatus.ERROR else None


class ThreadSerializer(serializers.ModelSerializer):
    values = Values(allow_null=True)
    context = Context()  # type: ignore[assignment]
    error = Error(allow_null=True)

    class Meta:
        model = Thread
        fields = (
            *("thread_id", "created_at", "updated_at", "state_updated_at", "metadata"),
            *("status", "config", "context", "values", "interrupts", "error"),
        )


class ThreadTtl(Options):
    ttl = serializers.FloatField(min_value=0, max_value=LONGEST_TTL_MINUTES, help_text="Minutes.")
    strategy = serializers.ChoiceField(TtlStrategy.values, required=False)


class Edit(Options):
    as_node = Text()
    values = Anything(required=False)
    command = CommandShape(required=False)


class Superstep(Options):
    updates = Items(child=Edit(), min_length=1, max_length=settings.MAX_BATCH_SIZE)


class Supersteps(Items):
    def to_internal_value(self, data: Any) -> list[Json]:
        steps = data if isinstance(data, list) else []
        updates = (step.get("updates") for step in steps if isinstance(step, dict))
        if sum(len(each) for each in updates if isinstance(each, list)) > settings.MAX_BATCH_SIZE:
            raise serializers.ValidationError(f"At most {settings.MAX_BATCH_SIZE} updates in all.")
        return super().to_internal_value(data)


class ThreadPatch(Options):
    metadata = Object(required=False)
    ttl = ThreadTtl(required=False)


class ThreadCreate(ThreadPatch):
    thread_id = Id(required=False)
    if_exists = serializers.ChoiceField(["raise", "do_nothing"], default="raise")
    supersteps = Supersteps(child=Superstep(), required=False, max_length=settings.MAX_BATCH_SIZE)


class ThreadOptions(Options):
    include = Names(["ttl"], default=list)


class ThreadFilters(Options):
    metadata = Object(required=False)
    values = Object(required=False)
    status = serializers.ChoiceField(ThreadStatus.values, required=False)
    ids = Items(child=Id(), required=False, max_length=settings.MAX_BATCH_SIZE)


class ThreadSearch(ThreadFilters, Sorting):
    sort_by = serializers.ChoiceField(
        ["thread_id", "status", "created_at", "updated_at", "state_updated_at"],
        default="updated_at",
    )
    select = Names(ThreadSerializer.Meta.fields, required=False)
    extract = Entries(child=Text(), required=False)

    def validate_extract(self, paths: dict[str, str]) -> dict[str, extraction.Path]:
        if len(paths) > _MOST_EXTRACTED_PATHS:
            raise serializers.ValidationError(f"At most {_MOST_EXTRACTED_PATHS} paths.")
        parsed = {name: path for name, text in paths.items() if (path := extraction.parsed(text))}
        if wrong := paths.keys() - parsed.keys():
            roots = ", ".join(extraction.ROOTS)
            raise serializers.ValidationError(f"{min(wrong)}: Not a path into one of {roots}.")
        return parsed


class MessagePaging(Options):
    limit = serializers.IntegerField(
        default=min(50, settings.MAX_PAGE_SIZE), min_value=1, max_value=settings.MAX_PAGE_SIZE
    )
    before = Text(required=False, help_text="The X-Pagination-Next header of the previous page.")
    key = Text(default="messages", help_text="Which list in the thread's values to read.")

    def validate_before(self, text: str) -> messages.Cursor:
        if cursor := messages.Cursor.parse(text):
            return cursor
        raise serializers.ValidationError("Not a cursor that this route gave.")


class Pruning(Options):
    thread_ids = Items(child=Id(), max_length=settings.MAX_BATCH_SIZE)
    strategy = serializers.ChoiceField(TtlStrategy.values, default=TtlStrategy.DELETE)


class CheckpointId(Id):
    def to_internal_value(self, data: Any) -> Any:
        return str(super().to_internal_value(data))


class Checkpoint(Options):
    """A checkpoint of the thread in the path, whichever thread it names itself."""

    checkpoint_id = CheckpointId(required=False)
    checkpoint_ns = Text(required=False, allow_blank=True)
    checkpoint_map = Entries(child=CheckpointId(), required=False)


class AtCheckpoint(Options):
    checkpoint = Checkpoint(required=False)
    checkpoint_id = CheckpointId(required=False)

    def validate(self, given: Json) -> Json:
        if checkpoint_id := given.pop("checkpoint_id", None):
            given["checkpoint"] = {"checkpoint_id": checkpoint_id, **given.get("checkpoint", {})}
        return given


class StateSelection(Options):
    select = Names(required=False, help_text="Fields of the state, or values.<key>.")

    def validate_select(self, names: list[str]) -> list[str]:
        for name in names:
            if name not in STATE_FIELDS and not name.startswith("values."):
                raise serializers.ValidationError(f"{name!r} is not a field of the state.")
        return names


class StateOptions(StateSelection):
    subgraphs = serializers.BooleanField(default=False)


class StateAtCheckpoint(StateOptions, AtCheckpoint):
    pass


class StateEdit(AtCheckpoint):
    values = Anything(required=False)
    as_node = Text(required=False)


class HistoryOptions(StateSelection):
    limit = serializers.IntegerField(default=10, min_value=1, max_value=settings.MAX_PAGE_SIZE)
    before = Anything(required=False, help_text="A checkpoint, its id or a config that names it.")

    def validate_before(self, before: Any) -> str | None:
        if isinstance(before, dict):
            return validated(Checkpoint, before.get("configurable", before)).get("checkpoint_id")
        return CheckpointId().to_internal_value(before)


class HistorySearch(HistoryOptions):
    metadata = Object(required=False)
    checkpoint = Checkpoint(required=False)


class ThreadState(serializers.Serializer):
    values = Anything()
    next = serializers.ListField(child=Text())
    tasks = serializers.ListField(child=Object())
    interrupts = serializers.ListField(child=Object())
    metadata = Object()
    created_at = serializers.DateTimeField(allow_null=True)
    checkpoint = Object()
    parent_checkpoint = Object(allow_null=True)
