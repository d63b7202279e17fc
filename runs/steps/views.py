"""The routes for one run's steps and usage."""

from uuid import UUID

from django.http import HttpResponse
from rest_framework.request import Request

from agentserver.api.errors import NotFound
from agentserver.api.responses import page_of_found, reply
from agentserver.api.views import ApiView, endpoint
from agentserver.encoding import Json
from runs import operations
from runs.steps import reading, serializers
from threads import access


class RunSteps(ApiView):
    @endpoint(query=serializers.StepListing, returns=serializers.StepShape(many=True))
    def get(self, request: Request, thread_id: UUID, run_id: UUID, query: Json) -> HttpResponse:
        """The run's nodes, model calls and tool calls, in order of start."""
        run = operations.readable(self.caller, thread_id, run_id, result=True)
        found = reading.steps_of(run, query["offset"], query["limit"] + 1)
        if self.caller.user:
            reading.hide_handled_errors(run, found)
        return page_of_found(found, query, serializers.shown)


class RunUsage(ApiView):
    @endpoint(returns=serializers.RunUsage)
    def get(self, request: Request, thread_id: UUID, run_id: UUID) -> HttpResponse:
        """The tokens and cost of all the run's attempts, even if it was rolled back."""
        allowed = access.allowed(self.caller, "read", thread_id, {"run_id": run_id})
        thread = access.find(thread_id, allowed, discarded=True)
        if not (reading.has_usage(thread_id, run_id) or thread.runs.filter(pk=run_id).exists()):
            raise NotFound(f"Run {run_id} not found.")
        return reply(reading.usage_of(thread_id, run_id))
