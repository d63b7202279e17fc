"""The route for usage across runs."""

from uuid import UUID

from django.conf import settings
from django.http import HttpResponse
from django.utils import timezone
from rest_framework import serializers
from rest_framework.request import Request

from agentserver.api.responses import reply
from agentserver.api.serializers import Names, Paging, Text
from agentserver.api.views import ApiView, endpoint
from agentserver.encoding import Json
from assistants import operations as assistants
from runs.steps import totals
from runs.steps.serializers import ModelUsage


class UsageQuery(Paging):
    by = Names((*totals.PERIODS, *totals.SUBJECTS), default=lambda: ["day"])
    since = serializers.DateField(required=False, help_text="The first day, in UTC.")
    until = serializers.DateField(required=False, help_text="The last day. Default: today.")
    user_id = Text(required=False)
    fairness_group = Text(required=False)
    assistant_id = Text(required=False, help_text="An assistant's id, or a graph's name.")
    graph_id = Text(required=False)
    model = Text(required=False)
    provider = Text(required=False)
    limit = serializers.IntegerField(
        default=min(100, settings.MAX_PAGE_SIZE), min_value=1, max_value=settings.MAX_PAGE_SIZE
    )

    def validate_assistant_id(self, reference: str) -> UUID:
        return assistants.id_of(reference)

    def validate(self, given: Json) -> Json:
        today = timezone.now().date()
        since, until = totals.period(given.get("since"), given.get("until"), today)
        if since > until:
            raise serializers.ValidationError({"since": "Must not be after until."})
        return {**given, "since": since, "until": until, "by": list(dict.fromkeys(given["by"]))}


class UsageRow(ModelUsage):
    """It has only the fields that `by` names, and the sums."""

    day = serializers.DateField(required=False)
    month = serializers.DateField(required=False, help_text="Its first day.")
    user_id = serializers.CharField(required=False)
    fairness_group = serializers.CharField(required=False)
    assistant_id = serializers.UUIDField(required=False)
    graph_id = serializers.CharField(required=False)
    model = serializers.CharField(required=False)
    provider = serializers.CharField(required=False)


class UsageReport(serializers.Serializer):
    since = serializers.DateField()
    until = serializers.DateField()
    total = ModelUsage(help_text="Of all the rows, on every page.")
    rows = UsageRow(many=True)
    next_offset = serializers.IntegerField(allow_null=True, help_text="Null on the last page.")


class Usage(ApiView):
    @endpoint(query=UsageQuery, returns=UsageReport)
    def get(self, request: Request, query: Json) -> HttpResponse:
        """Tokens and cost by day, user, group, assistant or model."""
        days = {"since": query["since"], "until": query["until"]}
        wanted = {name: query[name] for name in totals.SUBJECTS if name in query}
        visible = totals.visible_to(self.caller, wanted.get("user_id"))
        rows = visible.filter(day__range=tuple(days.values()), **wanted)
        start, end = query["offset"], query["offset"] + query["limit"]
        found = list(totals.grouped(rows, query["by"])[start : end + 1])
        return reply(
            {
                **days,
                "total": _as_json(totals.overall(rows)),
                "rows": [_as_json(totals.shown(row)) for row in found[: query["limit"]]],
                "next_offset": end if len(found) > query["limit"] else None,
            }
        )


def _as_json(row: Json) -> Json:
    return {**row, "cost_usd": None if row["cost_usd"] is None else float(row["cost_usd"])}
