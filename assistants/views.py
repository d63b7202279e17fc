"""API views for assistants, their versions and their graphs."""

from django.http import HttpResponse
from rest_framework.request import Request

from agentserver.api.responses import no_content, page, reply, sorted_by
from agentserver.api.serializers import represented
from agentserver.api.views import ApiView, endpoint
from agentserver.db import encryption
from agentserver.encoding import Json
from assistants import introspection, operations
from assistants import serializers as shapes
from assistants.models import Assistant
from assistants.serializers import AssistantSerializer, AssistantVersionSerializer


def _assistant_response(assistant: Assistant) -> HttpResponse:
    return reply(represented(AssistantSerializer, assistant))


class CreateAssistant(ApiView):
    @endpoint(body=shapes.AssistantCreate, returns=AssistantSerializer)
    def post(self, request: Request, body: Json) -> HttpResponse:
        """Create an assistant."""
        return _assistant_response(operations.create(self.caller, body))


class SearchAssistants(ApiView):
    @endpoint(body=shapes.AssistantSearch, returns=AssistantSerializer(many=True))
    def post(self, request: Request, body: Json) -> HttpResponse:
        """List the assistants that match."""
        found = sorted_by(operations.matching(self.caller, body), body)
        return page(
            found, body, lambda row: represented(AssistantSerializer, row, body.get("select"))
        )


class CountAssistants(ApiView):
    @endpoint(body=shapes.AssistantFilters, returns=int)
    def post(self, request: Request, body: Json) -> HttpResponse:
        """Count the assistants that match."""
        return reply(operations.matching(self.caller, body).count())


class AssistantDetail(ApiView):
    @endpoint(returns=AssistantSerializer)
    def get(self, request: Request, assistant_id: str) -> HttpResponse:
        """Read an assistant. A graph's name stands for its default assistant."""
        return _assistant_response(operations.readable(self.caller, assistant_id))

    @endpoint(body=shapes.AssistantPatch, returns=AssistantSerializer)
    def patch(self, request: Request, assistant_id: str, body: Json) -> HttpResponse:
        """Make a new version. Metadata is merged; other fields are replaced."""
        return _assistant_response(operations.update(self.caller, assistant_id, body))

    @endpoint(query=shapes.AssistantDeletion, returns=None)
    def delete(self, request: Request, assistant_id: str, query: Json) -> HttpResponse:
        """Delete an assistant with its versions and crons."""
        operations.delete(self.caller, assistant_id, **query)
        return no_content()


class Versions(ApiView):
    @endpoint(body=shapes.VersionSearch, returns=AssistantVersionSerializer(many=True))
    def post(self, request: Request, assistant_id: str, body: Json) -> HttpResponse:
        """List versions, newest first."""
        versions = operations.readable(self.caller, assistant_id).versions
        encryption.require_searchable("assistant", "metadata", body["metadata"])
        found = versions.filter(metadata__contains=body["metadata"]).order_by("-version")
        return page(found, body, lambda row: represented(AssistantVersionSerializer, row))


class SetLatestVersion(ApiView):
    @endpoint(body=shapes.VersionChoice, returns=AssistantSerializer)
    def post(self, request: Request, assistant_id: str, body: Json) -> HttpResponse:
        """Make a version the current one."""
        return _assistant_response(
            operations.set_latest(self.caller, assistant_id, body["version"])
        )


class Drawing(ApiView):
    @endpoint(query=shapes.DrawingOptions)
    def get(self, request: Request, assistant_id: str, query: Json) -> HttpResponse:
        """The graph's nodes and edges."""
        assistant = operations.readable(self.caller, assistant_id)
        return reply(introspection.drawing(self.caller, assistant, query["xray"]))


class Schemas(ApiView):
    @endpoint()
    def get(self, request: Request, assistant_id: str) -> HttpResponse:
        """JSON Schemas of the graph's input, output, state and context."""
        assistant = operations.readable(self.caller, assistant_id)
        return reply(introspection.schemas(self.caller, assistant))


class Subgraphs(ApiView):
    @endpoint(query=shapes.SubgraphOptions)
    def get(
        self, request: Request, assistant_id: str, query: Json, namespace: str | None = None
    ) -> HttpResponse:
        """The schemas of subgraphs, by namespace."""
        assistant = operations.readable(self.caller, assistant_id)
        return reply(introspection.subgraphs(self.caller, assistant, namespace, query["recurse"]))
