"""The REST routes for runs."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any
from uuid import UUID

from django.conf import settings
from django.http import HttpResponse
from drf_spectacular.utils import OpenApiParameter
from rest_framework.request import Request

from agentserver import db
from agentserver.api.responses import LiveResponse, no_content, page, reply
from agentserver.api.serializers import represented, validated
from agentserver.api.views import ApiView, endpoint
from agentserver.encoding import Json
from agentserver.graphs import headers
from agentserver.runtime import calling_run
from runs import admission, idempotency, operations
from runs import serializers as shapes
from runs.admission import Origin
from runs.models import Run, RunStatus
from runs.options import RunOptions
from runs.queue import waits
from runs.serializers import RunSerializer
from runs.streams import following, results, sse
from threads import access

_EVENTS = {(200, "text/event-stream"): str}
_KEY = OpenApiParameter("Idempotency-Key", location="header", description="Makes a retry safe.")
_LAST_EVENT = OpenApiParameter("Last-Event-ID", location="header", description="Resume after it.")
_KWARGS_COLUMNS = ("kwargs", "config", "metadata", "thread_id", "discard_after_seconds")


def origin_of(view: ApiView, *same_in_a_repeat: Any) -> Origin:
    """What the request's headers add to a run."""
    key = view.request.headers.get("Idempotency-Key")
    host, root = view.request.headers.get("Host"), view.scope.get("root_path", "")
    from_headers = headers.for_graph(view.scope["headers"])
    return Origin(
        private_configurable=from_headers,
        key=idempotency.Key.of(view.caller.identity, key, same_in_a_repeat),
        base_url=f"{view.request.scheme}://{host}{root}" if host else root,
        api_url=_listening_at(view.scope),
        parent=_calling_run(view),
    )


def _calling_run(view: ApiView) -> calling_run.CallingRun | None:
    return calling_run.named_by(view.request.headers.get(calling_run.HEADER))


def _listening_at(scope: Mapping[str, Any]) -> str:
    host, port = scope.get("server") or (None, None)
    if not (host and port):
        return ""
    return f"http://{f'[{host}]' if ':' in host else host}:{port}{settings.MOUNT_PREFIX}"


class RunView(ApiView):
    def admit(self, thread_id: UUID | None, body: RunOptions, *, awaited: bool = False) -> Run:
        origin = origin_of(self, thread_id, self.request.data)
        if awaited:
            origin = replace(origin, reads=True, awaited=True)
        return admission.admit(self.caller, thread_id, body, origin)

    def locations(self, run: Run, rejoin: str | None = None) -> dict[str, str]:
        """Headers that point at a run.

        They lack the mount prefix, since the SDKs append them to their base URL, which has it.
        """
        path = f"/threads/{run.thread_id}/runs/{run.pk}"
        if rejoin and self.request.method == "GET" and self.request.query_params:
            rejoin += f"?{self.request.query_params.urlencode()}"  # SDKs do not send them again.
        return {"Content-Location": path, **({"Location": f"{path}/{rejoin}"} if rejoin else {})}

    def result(self, run: Run, *, whole: bool, cancel_on_disconnect: bool) -> HttpResponse:
        return LiveResponse(
            results.body(run, self.caller.user, whole=whole),
            content_type="application/json",
            headers=self.locations(run, "join"),
            on_disconnect=self._on_disconnect(run, cancel=cancel_on_disconnect),
        )

    def events(
        self, run: Run, events: following.Batches, *, cancel_on_disconnect: bool
    ) -> HttpResponse:
        return LiveResponse(
            sse.frames(events),
            headers=self.locations(run, "stream"),
            on_disconnect=self._on_disconnect(run, cancel=cancel_on_disconnect),
        )

    def joined(self, thread_id: UUID, run_id: UUID, query: Json, *, only_listens: bool) -> Run:
        """The run to follow. A graph that `only_listens` may follow a run that waits for it."""
        if query["cancel_on_disconnect"]:
            access.find(
                thread_id, operations.may_cancel(self.caller, thread_id, [run_id]), discarded=True
            )
        run = operations.readable(self.caller, thread_id, run_id, result=True)
        if waiter := waits.caller(_calling_run(self)):
            try:
                waits.join(waiter, run)
            except waits.SelfWaitError:
                if not (only_listens and run.status == RunStatus.RUNNING):
                    raise
        return run

    def _on_disconnect(self, run: Run, *, cancel: bool) -> Any:
        waiter, caller = _calling_run(self), self.caller

        def tidy_up() -> None:
            if waiter:
                waits.hang_up(waiter)
            if cancel:
                operations.cancel_for_disconnect(caller, run)

        needed = waiter or cancel
        return partial(db.run_request, db.retry_during_outage, tidy_up) if needed else None


class CreateRun(RunView):
    @endpoint(body=shapes.RunCreate, returns=RunSerializer, headers=[_KEY])
    def post(
        self, request: Request, body: RunOptions, thread_id: UUID | None = None
    ) -> HttpResponse:
        """Start a run and answer at once. With no thread in the path, the run is stateless."""
        run = self.admit(thread_id, body)
        return reply(represented(RunSerializer, run), headers=self.locations(run))


class RunList(CreateRun):
    @endpoint(query=shapes.RunListing, returns=RunSerializer(many=True))
    def get(self, request: Request, thread_id: UUID, query: Json) -> HttpResponse:
        """List a thread's runs, newest first."""
        select = query.get("select") or RunSerializer.Meta.fields
        columns = {*select, "thread_id", *(_KWARGS_COLUMNS if "kwargs" in select else ())}
        runs = operations.of_thread(self.caller, thread_id).only(*columns)
        if "status" in query:
            runs = runs.filter(status=query["status"])
        return page(runs, query, lambda run: represented(RunSerializer, run, select))


class WaitForRun(RunView):
    @endpoint(body=shapes.RunCreate, headers=[_KEY])
    def post(
        self, request: Request, body: RunOptions, thread_id: UUID | None = None
    ) -> HttpResponse:
        """Start a run and answer with its output, or with `__error__`."""
        run = self.admit(thread_id, body, awaited=True)
        return self.result(run, whole=False, cancel_on_disconnect=body.on_disconnect == "cancel")


class StreamRun(RunView):
    @endpoint(body=shapes.RunCreate, returns=_EVENTS, headers=[_KEY])
    def post(
        self, request: Request, body: RunOptions, thread_id: UUID | None = None
    ) -> HttpResponse:
        """Start a run and stream its events."""
        run = self.admit(thread_id, body, awaited=True)
        events = following.run_from_start(run)
        return self.events(run, events, cancel_on_disconnect=body.on_disconnect == "cancel")


class CreateBatch(ApiView):
    @endpoint(request=shapes.BatchItem(many=True), returns=RunSerializer(many=True), headers=[_KEY])
    def post(self, request: Request) -> HttpResponse:
        """Start several runs: all of them or none."""
        origin = origin_of(self, request.data)
        batch = [
            (options, replace(origin, key=origin.key and origin.key.part(index)))
            for index, options in enumerate(validated(shapes.Batch, request.data)["runs"])
        ]
        runs = admission.admit_batch(self.caller, batch)
        return reply([represented(RunSerializer, run) for run in runs])


class RunDetail(ApiView):
    @endpoint(returns=RunSerializer)
    def get(self, request: Request, thread_id: UUID, run_id: UUID) -> HttpResponse:
        """Read a run."""
        return reply(
            represented(RunSerializer, operations.readable(self.caller, thread_id, run_id))
        )

    @endpoint(returns=None)
    def delete(self, request: Request, thread_id: UUID, run_id: UUID) -> HttpResponse:
        """Delete a run's record. Its checkpoints stay."""
        operations.delete(self.caller, thread_id, run_id)
        return no_content()


class JoinRun(RunView):
    @endpoint(query=shapes.JoinOptions)
    def get(self, request: Request, thread_id: UUID, run_id: UUID, query: Json) -> HttpResponse:
        """Wait for a run's final values, or its `__error__`."""
        run = self.joined(thread_id, run_id, query, only_listens=False)
        return self.result(run, whole=True, cancel_on_disconnect=query["cancel_on_disconnect"])


class JoinStream(RunView):
    @endpoint(query=shapes.JoinStreamOptions, returns=_EVENTS, headers=[_LAST_EVENT])
    def get(self, request: Request, thread_id: UUID, run_id: UUID, query: Json) -> HttpResponse:
        """Stream a run's events. They start now, after `Last-Event-ID`, or at its start for -1."""
        run = self.joined(thread_id, run_id, query, only_listens=True)
        events = following.run_resumed(run, request.headers.get("Last-Event-ID"))
        if modes := query.get("stream_mode"):
            events = sse.of_run_modes(events, modes)
        return self.events(run, events, cancel_on_disconnect=query["cancel_on_disconnect"])


class ThreadStream(ApiView):
    @endpoint(query=shapes.ThreadStreamOptions, returns=_EVENTS, headers=[_LAST_EVENT])
    def get(self, request: Request, thread_id: UUID, query: Json) -> HttpResponse:
        """Stream every run of a thread, without end.

        It starts now, after `Last-Event-ID`, or at the first event there is for `-`.
        """
        thread = access.readable(self.caller, thread_id)
        modes = query.get("stream_modes") or query.get("stream_mode") or ["run_modes"]
        events = following.thread_resumed(thread, request.headers.get("Last-Event-ID"))
        return LiveResponse(sse.frames(sse.of_thread_modes(events, modes)))


class CancelRun(RunView):
    @endpoint(query=shapes.CancelOneOptions, returns={200: None, 202: None})
    def post(self, request: Request, thread_id: UUID, run_id: UUID, query: Json) -> HttpResponse:
        """Stop a pending or running run. With `wait`, the reply ends when the run has."""
        operations.cancel(self.caller, thread_id, [run_id], query["action"])
        if not query["wait"]:
            return no_content(202)
        return LiveResponse(
            results.once_stopped(thread_id, run_id), content_type="application/json"
        )


class CancelRuns(ApiView):
    @endpoint(body=shapes.BulkCancel, query=shapes.CancelOptions, returns=None)
    def post(self, request: Request, body: Json, query: Json) -> HttpResponse:
        """Stop runs by id, or all of the caller's that have a status."""
        if "status" in body:
            operations.cancel_by_status(self.caller, body["status"], query["action"])
        else:
            operations.cancel(self.caller, body["thread_id"], body["run_ids"], query["action"])
        return no_content()
