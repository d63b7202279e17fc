"""The approval inbox, where staff answer the threads that wait for a person."""

from typing import Any
from uuid import UUID

from django.contrib import messages
from django.db.models import OuterRef, Subquery
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone
from django.views.decorators.http import require_POST

from agentserver import graphs
from agentserver.api.errors import Conflict
from agentserver.console import (
    answering,
    audit,
    display,
    followups,
    questions,
    reading,
    thread_state,
    transcript,
)
from agentserver.console.actions import ActionResult, perform
from agentserver.console.search.box import Searchable
from agentserver.console.site import page, render, require
from agentserver.encoding import Json
from runs.models import Run
from threads import access, state
from threads.models import Thread
from threads.questions import answerable

_CONTEXT_MESSAGES = 6
_REQUESTS_LISTED = 3
_ANSWER = "console.answer_interrupt"


@page("inbox/", "inbox", "threads.view_thread")
def inbox(request: HttpRequest) -> HttpResponse:
    threads = (
        answerable().defer("values", "interrupts").annotate(stored=reading.RawJson("interrupts"))
    )
    started = Run.objects.filter(thread=OuterRef("pk"), attempt__gt=0).order_by("-created_at")
    threads = threads.annotate(customer=Subquery(started.values("user_id")[:1]))
    chosen = Searchable.of(request)
    found = reading.page_of(request, chosen.narrow(threads), "waiting_since", 25)
    entries = [_entry(thread) for thread in found.rows]
    return render(
        request,
        "console/inbox.html",
        "Approval inbox",
        status=chosen.status_code,
        filters=chosen,
        page=found,
        entries=entries,
    )


def _entry(thread: Any) -> dict[str, Any]:
    interrupts = reading.decode_raw(thread.stored)
    asked = questions.from_interrupts(interrupts) if isinstance(interrupts, dict) else []
    requests: list[Any] = []
    for question in asked:
        requests += question.calls if question.calls else [question]
    return {
        "thread": thread,
        "waited": timezone.now() - thread.waiting_since,
        "about": display.field("metadata", _own_metadata(thread), brief=True),
        "requests": requests[:_REQUESTS_LISTED],
        "more": len(requests[_REQUESTS_LISTED:]),
        "problem": "" if isinstance(interrupts, dict) else interrupts,
    }


def _own_metadata(thread: Thread) -> Json | None:
    own = {k: v for k, v in thread.metadata.items() if k not in ("graph_id", "assistant_id")}
    return own or None


@page("inbox/<uuid:pk>/", "answer", "threads.view_thread")
def answer(request: HttpRequest, pk: UUID) -> HttpResponse:
    if request.method == "POST":
        return _submit_answer(request, pk)
    thread = access.find(pk)
    if thread.is_working or not thread.interrupts:
        messages.info(request, "This thread is not waiting for an answer.")
        return redirect(_thread_url(pk))
    return _form(request, thread, questions.from_interrupts(thread.interrupts))


def _submit_answer(request: HttpRequest, pk: UUID) -> HttpResponse:
    require(request, _ANSWER)
    seen, before = request.POST.get("seen", ""), access.find(pk)
    is_current = seen == followups.state_token(before) and not before.is_working
    asked = answering.checked(before, request.POST) if is_current else []
    if any(form.errors for question in asked for form in question.forms):
        return _form(request, before, asked, status=400)

    def send() -> ActionResult:
        thread = followups.lock_unchanged(pk, seen)
        if not asked:
            raise Conflict("The thread is not waiting for an answer.")
        answers = {question.id: question.answer for question in asked}
        run = followups.resume(request, thread, answers, " ".join(q.outline for q in asked))
        if run.discard_after_seconds is None:
            return ActionResult("Your answer was sent, and the thread goes on.")
        sent = "Your answer was sent. The cron deletes its thread when this run has ended."
        return ActionResult(sent, display.admin_url("runs_run_change", run.pk))

    return perform(request, _thread_url(pk), send, "Your answer was not sent.")


@page("inbox/<uuid:pk>/dismiss/", "dismiss", _ANSWER)
@require_POST
def dismiss(request: HttpRequest, pk: UUID) -> HttpResponse:
    before = access.find(pk)
    edit = answering.prepare_dismissal(before) if before.waiting_since else None

    def store() -> ActionResult:
        thread = followups.lock_unchanged(pk, request.POST.get("seen", ""))
        if not thread.waiting_since:
            raise Conflict("The thread is not waiting for an answer.")
        if thread.version != before.version:
            raise Conflict("The thread changed just now. Please try again.")
        answering.dismiss(thread, edit)
        note = "" if edit else "Its graph could not be used, so its checkpoint is unchanged."
        audit.record(request, "dismiss", f"Thread {pk}", note, thread_id=pk)
        return ActionResult(f"The request is dismissed. {note}".strip(), display.admin_url("inbox"))

    response = perform(request, _thread_url(pk), store)
    state.wait_until_announced(pk)
    return response


def _form(
    request: HttpRequest, thread: Thread, asked: list[questions.Question], status: int = 200
) -> HttpResponse:
    so_far = transcript.from_values(reading.try_read(thread_state.saved_values, thread).value)
    run = reading.try_read(followups.last_run, thread).value
    return render(
        request,
        "console/answer.html",
        f"Thread {display.short(thread.pk)} is waiting",
        status=status,
        thread=thread,
        questions=asked,
        seen=followups.state_token(thread),
        facts=[
            ("Customer", display.field("user_id", run and run.user_id, brief=False)),
            ("Assistant", display.reference(run and run.assistant_id, "assistant_id")),
            ("Metadata", display.field("metadata", _own_metadata(thread), brief=False)),
        ],
        has_graph=graphs.exists(thread.graph_id),
        lost_assistant=run and followups.lost_its_assistant(run),
        recent=so_far.messages[-_CONTEXT_MESSAGES:],
    )


def _thread_url(pk: UUID) -> str:
    return display.admin_url("threads_thread_change", pk)
