"""API views that create, search, change and delete crons."""

from uuid import UUID

from django.http import HttpResponse
from rest_framework.request import Request

from agentserver.api.responses import no_content, page, reply, sorted_by
from agentserver.api.serializers import represented
from agentserver.api.views import ApiView, endpoint
from agentserver.encoding import Json
from crons import operations
from crons import serializers as shapes
from crons.models import Cron
from crons.serializers import CronSerializer, SelectableCron


def _cron_response(cron: Cron) -> HttpResponse:
    return reply(represented(CronSerializer, cron))


class CreateCron(ApiView):
    @endpoint(body=shapes.CronCreate, returns=CronSerializer)
    def post(self, request: Request, body: Json, thread_id: UUID | None = None) -> HttpResponse:
        """Create a cron. With no thread in the path, each run gets a new thread."""
        return _cron_response(operations.create(self.caller, thread_id, body))


class SearchCrons(ApiView):
    @endpoint(body=shapes.CronSearch, returns=CronSerializer(many=True))
    def post(self, request: Request, body: Json) -> HttpResponse:
        """List the crons that match."""
        select = body.get("select") or CronSerializer.Meta.fields
        found = sorted_by(operations.matching(self.caller, body), body)
        return page(found, body, lambda cron: represented(SelectableCron, cron, select))


class CountCrons(ApiView):
    @endpoint(body=shapes.CronFilters, returns=int)
    def post(self, request: Request, body: Json) -> HttpResponse:
        """Count the crons that match."""
        return reply(operations.matching(self.caller, body).count())


class CronDetail(ApiView):
    @endpoint(returns=CronSerializer)
    def get(self, request: Request, cron_id: UUID) -> HttpResponse:
        """Read a cron."""
        return _cron_response(operations.readable(self.caller, cron_id))

    @endpoint(body=shapes.CronPatch, returns=CronSerializer)
    def patch(self, request: Request, cron_id: UUID, body: Json) -> HttpResponse:
        """Change a cron. Metadata is merged; other fields are replaced."""
        return _cron_response(operations.update(self.caller, cron_id, body))

    @endpoint(returns=None)
    def delete(self, request: Request, cron_id: UUID) -> HttpResponse:
        """Delete a cron. Runs that it has started go on."""
        operations.delete(self.caller, cron_id)
        return no_content()
