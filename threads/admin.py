"""The admin's pages for threads."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from django import forms
from django.contrib import admin
from django.db.models import Model, OuterRef, QuerySet, Subquery, Value
from django.http import HttpRequest, HttpResponse
from django.utils.html import format_html
from langgraph.types import StateSnapshot

from agentserver.api.errors import Conflict, NotFound
from agentserver.console import display, drawing, filters, followups, thread_state, transcript
from agentserver.console.actions import ActionResult, action
from agentserver.console.reading import try_read
from agentserver.console.search import words
from agentserver.console.search.box import Searchable
from agentserver.console.search.sources import leaves
from agentserver.console.site import page, render
from agentserver.console.tables import TableAdmin, related
from agentserver.encoding import plain, storable
from runs.feedback.models import Feedback
from runs.models import Run
from threads import access, state
from threads.models import Thread, ThreadStatus, ValuePage

_STEPS_PER_PAGE = 20


class ThreadFilters(Searchable):
    status = filters.choice(ThreadStatus.choices)
    assistant = filters.assistant()
    thread_id = forms.UUIDField(widget=forms.HiddenInput)

    def by_q(self, rows: QuerySet, text: str) -> QuerySet:
        return super().by_q(rows, text).annotate(searched=Value(text))

    def by_assistant(self, threads: QuerySet, assistant_id: UUID) -> QuerySet:
        return threads.filter(metadata__contains={"assistant_id": str(assistant_id)})


@admin.register(Thread)
class ThreadAdmin(TableAdmin):
    columns = ("thread_id", "status", "graph_id", "user", "about", "updated_at")
    facts = ("thread_id", "user", "assistant", "created_at", "updated_at", "expires_at", "metadata")
    labels = {"about": "Metadata"}
    order = "-updated_at"
    filters = ThreadFilters
    detail_template = "console/thread.html"

    def source(self) -> QuerySet:
        latest = Run.objects.filter(thread=OuterRef("pk")).order_by("-created_at")
        return super().source().annotate(user=Subquery(latest.values("user_id")[:1]))

    def cell(self, row: Model, name: str, *, brief: bool) -> str:
        if name == "thread_id" and (text := getattr(row, "searched", None)):
            url = display.admin_url("threads_thread_change", row.pk, q=text)
            return format_html('<a class="mono" href="{}#match">{}</a>', url, display.short(row.pk))
        return super().cell(row, name, brief=brief)

    def show_about(self, thread: Thread) -> str:
        own = {k: v for k, v in thread.metadata.items() if k not in ("graph_id", "assistant_id")}
        return display.field("metadata", own or None, brief=True)

    def show_assistant(self, thread: Thread) -> str:
        assistant_id = thread.state_config.get("configurable", {}).get("assistant_id")
        return display.reference(assistant_id, "assistant_id")

    def details(self, request: HttpRequest, row: Thread) -> dict[str, Any]:
        current = try_read(thread_state.snapshot, row)
        waiting = current.value.next if current.value else ()
        values = (
            plain(current.value.values)
            if current.value
            else try_read(thread_state.saved_values, row).value
        )
        return {
            **_conversation(request, values),
            "problem": current.problem,
            "waiting": waiting,
            "seen": followups.state_token(row),
            "graph": try_read(lambda: drawing.layout(thread_state.graph(row), waiting)),
            "runs": related(request, Run, 10, "run_id", "status", "created_at", thread=row),
            "feedback": related(request, Feedback, 10, "key", "score", "comment", thread_id=row.pk),
        }


def _conversation(request: HttpRequest, values: Any) -> dict[str, Any]:
    """The page of messages that was asked for, or else the one with the first match of `q`."""
    asked = request.GET.get("before", "")[:9]
    before, matches = int(asked) if asked.isdecimal() else None, None
    if phrase := request.GET.get("q", "").strip():
        messages = map(transcript.message, transcript.split(values)[0])
        matches = words.having(phrase, (leaves(each.searchable) for each in messages))
        if matches and before is None:
            before = max(matches[0] + transcript.MOST_MESSAGES // 2, transcript.MOST_MESSAGES)
    shown = transcript.from_values(values, before)
    for number, message in enumerate(shown.messages, shown.earlier):
        message.is_match = number in (matches or ())
    return {
        "transcript": shown,
        "matches": None if matches is None else len(matches),
        "first_match": next((each for each in shown.messages if each.is_match), None),
    }


@dataclass
class Step:
    checkpoint_id: str
    at: datetime
    metadata: dict[str, Any]
    nodes: str
    """Those that made it."""
    errors: list[str]
    changes: list[transcript.Change]


@page("threads/thread/<uuid:pk>/checkpoints/", "checkpoints", "threads.view_thread")
def checkpoints(request: HttpRequest, pk: UUID) -> HttpResponse:
    thread = access.find(pk)
    steps = try_read(_steps, thread, storable(request.GET.get("from", "")))
    title = f"Thread {display.short(pk)}"
    return render(request, "console/checkpoints.html", title, row=thread, steps=steps)


@action("threads/<uuid:pk>/continue/", "answer_interrupt", back="threads_thread_change")
def go_on(request: HttpRequest, pk: UUID) -> ActionResult:
    """Continue a thread past a breakpoint, or from where a stopped run left off."""
    thread = followups.lock_unchanged(pk, request.POST.get("seen", ""))
    if thread.resting_status != ThreadStatus.INTERRUPTED or thread.waiting_since:
        raise Conflict("The thread is not at a breakpoint.")
    followups.resume(request, thread, None, "")
    return ActionResult("The thread goes on.")


def _steps(thread: Thread, first: str) -> tuple[list[Step], str | None]:
    """A page that begins at the checkpoint `first`, and where the next page begins."""
    found = [thread_state.snapshot(thread, first)] if first else []
    if found and not found[0].created_at:
        raise NotFound("That checkpoint is no longer stored.")
    limit = _STEPS_PER_PAGE + 1 - len(found)
    found += state.history(thread, thread_state.user(thread), limit=limit, before=first)
    known = {_id(snapshot.config): snapshot for snapshot in found}

    def parent(snapshot: StateSnapshot) -> StateSnapshot | None:
        if not snapshot.parent_config:
            return None
        wanted = _id(snapshot.parent_config)  # After a fork, it may be pages away.
        return known.get(wanted) or thread_state.snapshot(thread, wanted)

    steps = [_step(snapshot, parent(snapshot)) for snapshot in found[:_STEPS_PER_PAGE]]
    return steps, _id(found[-1].config) if len(found) > _STEPS_PER_PAGE else None


def _step(snapshot: StateSnapshot, parent: StateSnapshot | None) -> Step:
    metadata = dict(snapshot.metadata or {})
    return Step(
        _id(snapshot.config),
        datetime.fromisoformat(snapshot.created_at or ""),
        metadata,
        ", ".join(parent.next) if parent and metadata.get("source") == "loop" else "",
        [f"{task.name}: {task.error}" for task in snapshot.tasks if task.error],
        transcript.changes(plain(parent.values) if parent else {}, plain(snapshot.values)),
    )


def _id(config: Any) -> str:
    return config["configurable"]["checkpoint_id"]


@admin.register(ValuePage)
class ValuePageAdmin(TableAdmin):
    columns = ("thread_id", "key", "number")
    order = "-id"
