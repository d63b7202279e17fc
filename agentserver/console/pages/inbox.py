"""The approval inbox, where staff answer the threads that wait for a person."""

from typing import Any
from uuid import UUID

from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.utils import timezone
from rest_framework.exceptions import APIException

from agentserver.api.errors import Conflict, describe_error
from agentserver.console import display, followups, questions, reading, thread_state, transcript
from agentserver.console.search.box import Searchable
from agentserver.console.site import page, render, require
from threads import access
from threads.models import Thread
from threads.questions import answerable

_CONTEXT_MESSAGES = 6


@page("inbox/", "inbox", "threads.view_thread")
def inbox(request: HttpRequest) -> HttpResponse:
    threads = (
        answerable().defer("values", "interrupts").annotate(stored=reading.RawJson("interrupts"))
    )
    chosen = Searchable(request.GET)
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
    readable = isinstance(interrupts, dict)
    return {
        "thread": thread,
        "waited": timezone.now() - thread.waiting_since,
        "questions": questions.from_interrupts(interrupts)[:3] if readable else [],
        "problem": "" if readable else interrupts,
    }


@page("inbox/<uuid:pk>/", "answer", "threads.view_thread")
def answer(request: HttpRequest, pk: UUID) -> HttpResponse:
    if request.method == "POST":
        return _submit_answer(request, pk)
    thread = access.find(pk)
    if thread.is_working or not thread.interrupts:
        messages.info(request, "This thread is not waiting for an answer.")
        return _to_thread(pk)
    return _form(request, thread, questions.from_interrupts(thread.interrupts))


def _submit_answer(request: HttpRequest, pk: UUID) -> HttpResponse:
    require(request, "console.answer_interrupt")
    try:
        with transaction.atomic():
            thread = followups.lock_unchanged(pk, request.POST.get("seen", ""))
            if not (asked := questions.from_interrupts(thread.interrupts, request.POST)):
                raise Conflict("The thread is not waiting for an answer.")
            if valid := all(form.is_valid() for question in asked for form in question.forms):
                answers = {question.id: question.answer for question in asked}
                followups.resume(request, thread, answers, " ".join(q.outline for q in asked))
    except APIException as error:
        messages.error(request, f"Your answer was not sent. {describe_error(error)[1]}")
        return _to_thread(pk)
    if not valid:
        return _form(request, thread, asked, status=400)
    messages.success(request, "Your answer was sent, and the thread goes on.")
    return _to_thread(pk)


def _form(
    request: HttpRequest, thread: Thread, asked: list[questions.Question], status: int = 200
) -> HttpResponse:
    so_far = transcript.from_values(reading.try_read(thread_state.saved_values, thread).value)
    return render(
        request,
        "console/answer.html",
        f"Thread {display.short(thread.pk)} is waiting",
        status=status,
        thread=thread,
        questions=asked,
        seen=followups.state_token(thread),
        recent=so_far.messages[-_CONTEXT_MESSAGES:],
    )


def _to_thread(pk: UUID) -> HttpResponse:
    return redirect(display.admin_url("threads_thread_change", pk))
