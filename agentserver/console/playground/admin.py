"""The playground's page, and the endpoints that its script calls."""

from collections.abc import Callable
from functools import wraps
from typing import Any
from uuid import UUID

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.views.decorators.http import require_POST
from rest_framework import serializers
from rest_framework.exceptions import APIException

from agentserver import project
from agentserver.api.errors import Invalid, error_response
from agentserver.api.responses import LiveResponse, reply
from agentserver.api.serializers import Options, Text, validated
from agentserver.console import (
    audit,
    display,
    filters,
    followups,
    formtext,
    questions,
    reading,
    thread_state,
    transcript,
)
from agentserver.console.playground import chats, live
from agentserver.console.playground.models import Chat
from agentserver.console.site import View, page, render
from agentserver.console.tables import TableAdmin
from agentserver.encoding import Json
from assistants.models import AssistantVersion
from runs import operations as runs
from runs.streams import following, sse
from threads import access
from threads.models import Thread

PERMISSION = "playground.use_playground"

_MOST_VERSIONS = 200
_RECENT_CHATS = 5


class AssistantChoice(Options):
    assistant = Text(default=lambda: next(iter(project.current().graphs), ""))
    version = serializers.IntegerField(min_value=1, max_value=2**31 - 1, required=False)


@admin.register(Chat)
class ChatAdmin(TableAdmin):
    columns = ("thread_id", "staff", "assistant_id", "version", "created_at")


@page("playground/", "playground", PERMISSION)
def new_chat(request: HttpRequest) -> HttpResponse:
    choice = validated(AssistantChoice, request.GET)
    return _page(request, chats.draft(request, choice["assistant"], choice.get("version")))


@page("playground/<uuid:pk>/", "chat", PERMISSION)
def earlier_chat(request: HttpRequest, pk: UUID) -> HttpResponse:
    return _page(request, chats.find(request, pk), **_conversation(access.find(pk)))


@page("playground/<uuid:pk>/conversation/", "chat_conversation", PERMISSION)
def conversation(request: HttpRequest, pk: UUID) -> HttpResponse:
    context = _conversation(access.find(chats.find(request, pk).pk))
    return TemplateResponse(request, "playground/_conversation.html", context)


@page("playground/<uuid:pk>/runs/<uuid:run_id>/", "chat_stream", PERMISSION)
def stream(request: HttpRequest, pk: UUID, run_id: UUID) -> HttpResponse:
    run = runs.readable(audit.caller(request), chats.find(request, pk).pk, run_id, result=True)
    events = following.run_resumed(run, request.headers.get("Last-Event-ID", "-1"))
    return LiveResponse(sse.frames(live.message_chunks(events)))


def _command(route: str, name: str) -> Callable[[Callable[..., Chat]], View]:
    """Serve a POST that answers with the chat's URL, or with an error in the API's shape."""

    def declare(work: Callable[..., Chat]) -> View:
        @wraps(work)
        def view(request: HttpRequest, **arguments: Any) -> HttpResponse:
            try:
                return reply({"url": display.admin_url("chat", work(request, **arguments).pk)})
            except APIException as error:
                return error_response(error)

        return page(route, name, PERMISSION)(require_POST(view))

    return declare


@_command("playground/send/", "chat_begin")
def begin(request: HttpRequest) -> Chat:
    choice = validated(AssistantChoice, request.POST)
    chat = chats.draft(request, choice["assistant"], choice.get("version"))
    chats.begin(request, chat, _input(request), _config(request))
    return chat


@_command("playground/<uuid:pk>/send/", "chat_send")
def send(request: HttpRequest, pk: UUID) -> Chat:
    chats.send(request, chat := chats.find(request, pk), _input(request), _config(request))
    return chat


@_command("playground/<uuid:pk>/answer/", "chat_answer")
def answer(request: HttpRequest, pk: UUID) -> Chat:
    chats.answer(request, chat := chats.find(request, pk), _config(request))
    return chat


@_command("playground/<uuid:pk>/stop/", "chat_stop")
def stop(request: HttpRequest, pk: UUID) -> Chat:
    chats.stop(request, chat := chats.find(request, pk))
    return chat


def _input(request: HttpRequest) -> Any:
    if not (text := formtext.read(request.POST, "message")).strip():
        raise Invalid("message: Write something first.")
    if "as_json" in request.POST:
        return formtext.parse_json_field("message", text)
    return {"messages": [{"role": "user", "content": text}]}


def _config(request: HttpRequest) -> Json:
    config = formtext.parse_json_field("config", request.POST.get("config", "").strip() or "{}")
    if not isinstance(config, dict):
        raise Invalid("config: Must be an object.")
    return config


def _page(request: HttpRequest, chat: Chat, **context: Any) -> HttpResponse:
    versions = AssistantVersion.objects.filter(assistant=chat.assistant_id).order_by("-version")
    numbers = versions.values_list("version", flat=True)[:_MOST_VERSIONS]
    chosen = {str(chat.assistant_id): chats.definition(chat).name[:60]}
    context |= {
        "chat": chat,
        "assistants": chosen | filters.assistant_names(),
        "versions": sorted({chat.version, *numbers}, reverse=True),
        "config": display.as_json(chat.config),
        "tools": chats.tools(chat),
        "recent": chats.own(request).defer("config").order_by("-created_at")[:_RECENT_CHATS],
    }
    return render(request, "playground/page.html", "Playground", **context)


def _conversation(thread: Thread) -> Json:
    run = thread.runs.order_by("-created_at").first()
    state = reading.try_read(thread_state.saved_values, thread)
    # The thread's copy of the state gains a run's input only when that run ends.
    unsaved = run.options.input if run and not run.finished else None
    return {
        "thread": thread,
        "run": run,
        "transcript": transcript.from_values(state.value),
        "problem": state.problem,
        "unsaved": transcript.from_values(unsaved).messages,
        "questions": questions.from_interrupts(thread.interrupts),
        "seen": followups.state_token(thread),
    }
