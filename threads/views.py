"""The REST routes for threads and their state."""

from functools import partial
from typing import Any
from uuid import UUID

from django.http import HttpResponse
from drf_spectacular.utils import OpenApiParameter
from langgraph.types import StateSnapshot, StateUpdate
from rest_framework.request import Request

from agentserver.api.longlists import long_list
from agentserver.api.responses import LaterResponse, no_content, page, reply
from agentserver.api.serializers import represented
from agentserver.api.views import ApiView, endpoint
from agentserver.encoding import Json
from threads import access, extraction, messages, operations, search, snapshots, state
from threads import serializers as shapes
from threads.checkpoints import api as checkpoints
from threads.models import Thread
from threads.serializers import ThreadSerializer, ThreadState

_PAGING_HEADERS = [
    OpenApiParameter(name, kind, "header", description=description, response=[200])
    for name, kind, description in (
        ("X-Pagination-Next", str, "Send it as `before`. The oldest page has none."),
        ("X-Pagination-Total", int, "How many messages the list has."),
    )
]


def _shown(thread: Thread) -> HttpResponse:
    return reply(represented(ThreadSerializer, thread))


def _ttl(thread: Thread) -> Json | None:
    if thread.ttl_minutes is None:
        return None
    minutes, strategy = thread.ttl_minutes, thread.ttl_strategy
    return {"strategy": strategy, "ttl_minutes": minutes, "expires_at": thread.expires_at}


class CreateThread(ApiView):
    @endpoint(body=shapes.ThreadCreate, returns=ThreadSerializer)
    def post(self, request: Request, body: Json) -> HttpResponse:
        """Create a thread."""
        return _shown(operations.create(self.caller, body))


class SearchThreads(ApiView):
    @endpoint(body=shapes.ThreadSearch, returns=ThreadSerializer(many=True))
    def post(self, request: Request, body: Json) -> HttpResponse:
        """List the threads that match."""
        select, paths = body.get("select") or ThreadSerializer.Meta.fields, body.get("extract", {})
        roots = {path[0] for path in paths.values()}

        def show(thread: Thread) -> Json:
            shown = represented(ThreadSerializer, thread, select)
            if paths:
                source = represented(ThreadSerializer, thread, roots)
                shown["extracted"] = {k: extraction.followed(source, p) for k, p in paths.items()}
            return shown

        listing = search.listing([*select, *roots], body["sort_by"], body["sort_order"])
        return page(search.matching(self.caller, body, listing), body, show)


class CountThreads(ApiView):
    @endpoint(body=shapes.ThreadFilters, returns=int)
    def post(self, request: Request, body: Json) -> HttpResponse:
        """Count the threads that match."""
        return reply(search.matching(self.caller, body).count())


class PruneThreads(ApiView):
    @endpoint(body=shapes.Pruning)
    def post(self, request: Request, body: Json) -> HttpResponse:
        """Delete threads, or drop all but their latest state."""
        return reply({"pruned_count": operations.prune(self.caller, **body)})


class ThreadDetail(ApiView):
    @endpoint(query=shapes.ThreadOptions, returns=ThreadSerializer)
    def get(self, request: Request, thread_id: UUID, query: Json) -> HttpResponse:
        """Read a thread."""
        thread = access.readable(self.caller, thread_id, whole=True)
        extras = {"ttl": _ttl(thread)} if "ttl" in query["include"] else {}
        return reply(represented(ThreadSerializer, thread) | extras)

    @endpoint(body=shapes.ThreadPatch, returns={200: ThreadSerializer, 204: None})
    def patch(self, request: Request, thread_id: UUID, body: Json) -> HttpResponse:
        """Merge metadata or set the time to live. `Prefer: return=minimal` asks for no body."""
        operations.update(self.caller, thread_id, body)
        if "return=minimal" in request.headers.get("Prefer", ""):
            return no_content()
        return _shown(access.find(thread_id, whole=True))

    @endpoint(returns=None)
    def delete(self, request: Request, thread_id: UUID) -> HttpResponse:
        """Delete a thread with its runs, checkpoints and crons."""
        operations.delete(self.caller, thread_id)
        return no_content()


class CopyThread(ApiView):
    @endpoint(returns=ThreadSerializer)
    def post(self, request: Request, thread_id: UUID) -> HttpResponse:
        """Make a new thread with the same history."""
        return _shown(operations.copy(self.caller, thread_id))


class Storage(ApiView):
    @endpoint()
    def get(self, request: Request, thread_id: UUID) -> HttpResponse:
        """How many bytes the thread's checkpoints take."""
        return reply(checkpoints.storage(access.readable(self.caller, thread_id).pk))


class Messages(ApiView):
    @endpoint(
        query=shapes.MessagePaging,
        returns={200: {"type": "array", "items": {}}},
        headers=_PAGING_HEADERS,
    )
    def get(self, request: Request, thread_id: UUID, query: Json) -> HttpResponse:
        """A page of the thread's messages, newest first."""
        found = messages.page(access.readable(self.caller, thread_id).pk, **query)
        headers = {"X-Pagination-Total": str(found.total)}
        if found.older:
            headers["X-Pagination-Next"] = str(found.older)
        return reply(found.messages, headers=headers)


class StateView(ApiView):
    def state(self, thread_id: UUID, checkpoint: Json | None, options: Json) -> HttpResponse:
        thread = access.readable(self.caller, thread_id)

        async def answer() -> HttpResponse:
            user, subgraphs = self.caller.user, options["subgraphs"]
            snapshot = await state.aread(thread, user, checkpoint, subgraphs=subgraphs)
            return reply(snapshots.narrowed(snapshots.shown(snapshot), options.get("select")))

        return LaterResponse(answer)


class State(StateView):
    @endpoint(query=shapes.StateOptions, returns=ThreadState)
    def get(self, request: Request, thread_id: UUID, query: Json) -> HttpResponse:
        """The latest state."""
        return self.state(thread_id, None, query)

    @endpoint(body=shapes.StateEdit)
    def post(self, request: Request, thread_id: UUID, body: Json) -> HttpResponse:
        """Edit the state as if a node had. Editing a past checkpoint forks the thread."""
        edit = StateUpdate(body.get("values"), body.get("as_node"))
        written = state.update(self.caller, thread_id, edit, body.get("checkpoint"))
        checkpoint_id = written["checkpoint_id"]
        return reply(
            {"checkpoint": written, "configurable": written, "checkpoint_id": checkpoint_id}
        )

    @endpoint(body=shapes.ThreadPatch, returns=None)
    def patch(self, request: Request, thread_id: UUID, body: Json) -> HttpResponse:
        """Merge the thread's metadata, as the JS SDK's `patchState` does."""
        operations.update(self.caller, thread_id, body)
        return no_content()


class StateById(StateView):
    @endpoint(query=shapes.StateOptions, returns=ThreadState)
    def get(
        self, request: Request, thread_id: UUID, checkpoint_id: UUID, query: Json
    ) -> HttpResponse:
        """The state at a checkpoint."""
        return self.state(thread_id, {"checkpoint_id": str(checkpoint_id)}, query)


class StateByAddress(StateView):
    @endpoint(body=shapes.StateAtCheckpoint, returns=ThreadState)
    def post(self, request: Request, thread_id: UUID, body: Json) -> HttpResponse:
        """The state at a checkpoint, which may be a subgraph's."""
        return self.state(thread_id, body.get("checkpoint"), body)


class History(ApiView):
    @endpoint(query=shapes.HistoryOptions, returns=ThreadState(many=True))
    def get(self, request: Request, thread_id: UUID, query: Json) -> HttpResponse:
        """Past states, newest first."""
        return self._history(thread_id, **query)

    @endpoint(body=shapes.HistorySearch, returns=ThreadState(many=True))
    def post(self, request: Request, thread_id: UUID, body: Json) -> HttpResponse:
        """Past states that match, newest first."""
        return self._history(thread_id, **body)

    def _history(
        self, thread_id: UUID, select: list[str] | None = None, **options: Any
    ) -> HttpResponse:
        thread = access.readable(self.caller, thread_id)

        def show(snapshot: StateSnapshot) -> Json:
            return snapshots.narrowed(snapshots.shown(snapshot), select)

        pages = state.history_pages(thread, self.caller.user, show, **options)
        return LaterResponse(partial(long_list, pages))
