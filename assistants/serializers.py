"""Request and response bodies of the assistant routes."""

from typing import Any

from rest_framework import serializers

from agentserver.api.serializers import Id, Names, Object, Options, Paging, Sorting, Text
from agentserver.graphs.runconfig import Config
from assistants.models import VERSIONED_FIELDS, Assistant, AssistantVersion


class AssistantSerializer(serializers.ModelSerializer):
    class Meta:
        model = Assistant
        fields = ("assistant_id", *VERSIONED_FIELDS, "created_at", "updated_at")


class AssistantVersionSerializer(serializers.ModelSerializer):
    assistant_id = Id()

    class Meta:
        model = AssistantVersion
        fields = ("assistant_id", *VERSIONED_FIELDS, "created_at")


class AssistantPatch(Options):
    graph_id = Text(required=False)
    name = Text(required=False, allow_blank=True)
    description = Text(required=False, allow_blank=True)
    config = Config(required=False)
    context = Object(required=False)  # type: ignore[assignment]
    metadata = Object(required=False)


class AssistantCreate(AssistantPatch):
    assistant_id = Id(required=False)
    graph_id = Text()
    name = Text(default="Untitled", allow_blank=True)
    if_exists = serializers.ChoiceField(["raise", "do_nothing"], default="raise")


class AssistantFilters(Options):
    metadata = Object(required=False)
    graph_id = Text(required=False, allow_blank=True)
    name = Text(required=False, allow_blank=True)


class AssistantSearch(AssistantFilters, Sorting):
    sort_by = serializers.ChoiceField(
        ["assistant_id", "graph_id", "name", "created_at", "updated_at"], default="created_at"
    )
    select = Names(AssistantSerializer.Meta.fields, required=False)


class VersionSearch(Paging):
    metadata = Object(default=dict)


class VersionChoice(Options):
    version = serializers.IntegerField(min_value=1, max_value=2**31 - 1)


class AssistantDeletion(Options):
    delete_threads = serializers.BooleanField(default=False)


class DrawingOptions(Options):
    xray = Text(default="false", help_text="Open subgraphs: true, false or how many levels.")

    def validate_xray(self, xray: str) -> Any:
        if xray.isdecimal() and len(xray) < 6:
            return int(xray)
        return serializers.BooleanField().to_internal_value(xray)


class SubgraphOptions(Options):
    recurse = serializers.BooleanField(default=False)
