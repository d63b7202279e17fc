"""The playground's page, and the endpoints that its script calls."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any
from uuid import UUID

from django.contrib import admin
from django.http import HttpRequest, HttpResponse, QueryDict
from django.template.response import TemplateResponse
from django.views.decorators.http import require_POST
from rest_framework import serializers
from rest_framework.exceptions import APIException

from agentserver import project
from agentserver.api.errors import Conflict, Invalid, describe_error
from agentserver.api.responses import LiveResponse, reply
from agentserver.api.serializers import Options, Text, validated
from agentserver.console import (
    answering,
    audit,
    display,
    filters,
    formtext,
    repeats,
)
from agentserver.console.playground import chats, history, inputs, live
from agentserver.console.playground.models import Chat
from agentserver.console.site import View, page, render
from agentserver.console.tables import TableAdmin
from agentserver.encoding import Json
from assistants.models import AssistantVersion
from runs import operations as runs
from runs.streams import following, sse
from threads import access

PERMISSION = "playground.use_playground"

_MOST_VERSIONS = 200
_RECENT_CHATS = 8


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
    chat = _at_version(chats.find(request, pk), request.GET)
    return _page(request, chat, **history.conversation(access.find(pk)))


@page("playground/<uuid:pk>/conversation/", "chat_conversation", PERMISSION)
def conversation(request: HttpRequest, pk: UUID) -> HttpResponse:
    context = history.conversation(access.find(chats.find(request, pk).pk))
    return TemplateResponse(request, "playground/_conversation.html", context)


@page("playground/<uuid:pk>/runs/<uuid:run_id>/", "chat_stream", PERMISSION)
def stream(request: HttpRequest, pk: UUID, run_id: UUID) -> HttpResponse:
    run = runs.readable(audit.caller(request), chats.find(request, pk).pk, run_id, result=True)
    events = following.run_resumed(run, request.headers.get("Last-Event-ID", "-1"))
    return LiveResponse(sse.frames(live.message_chunks(events)))


Effect = tuple[Chat, Callable[[], None]]


def _command(route: str, name: str) -> Callable[[Callable[..., Effect]], View]:
    """Serve a POST that takes effect once, and answers with JSON.

    The view reads the form and may run the graph's code. What it returns runs in the transaction.
    """

    def declare(prepare: Callable[..., Effect]) -> View:
        @wraps(prepare)
        def view(request: HttpRequest, **arguments: Any) -> HttpResponse:
            try:
                chat, take_effect = prepare(request, **arguments)
                with repeats.once(request, request.path) as receipt:
                    take_effect()
                    receipt.url = display.admin_url("chat", chat.pk)
            except APIException as error:
                return _refusal(error)
            return reply({"url": receipt.url, "settings": _settings(chat.config)})

        return page(route, name, PERMISSION)(require_POST(view))

    return declare


def _refusal(error: APIException) -> HttpResponse:
    status, detail, headers = describe_error(error)
    body = {"detail": detail}
    if isinstance(error, repeats.Repeated):
        body["url"] = error.first.url
    if isinstance(error, chats.QuestionWaits):
        body["discard"] = error.seen
    return reply(body, status, headers)


@_command("playground/send/", "chat_begin")
def begin(request: HttpRequest) -> Effect:
    choice = validated(AssistantChoice, request.POST)
    chat = chats.draft(request, choice["assistant"], choice.get("version"))
    return chat, partial(chats.begin, request, chat, _input(request, chat), _config(request))


@_command("playground/<uuid:pk>/send/", "chat_send")
def send(request: HttpRequest, pk: UUID) -> Effect:
    chat = _at_version(chats.find(request, pk), request.POST)
    given = _input(request, chat)
    if "discard" in request.POST and (thread := access.find(pk)).waiting_since:
        given = answering.with_calls_closed(thread, given)
    return chat, partial(chats.send, request, chat, given, _config(request))


@_command("playground/<uuid:pk>/answer/", "chat_answer")
def answer(request: HttpRequest, pk: UUID) -> Effect:
    chat = _at_version(chats.find(request, pk), request.POST)
    asked = answering.checked(access.find(pk), request.POST)
    return chat, partial(chats.answer, request, chat, asked, _config(request))


@_command("playground/<uuid:pk>/stop/", "chat_stop")
def stop(request: HttpRequest, pk: UUID) -> Effect:
    chat = chats.find(request, pk)
    return chat, partial(chats.stop, request, chat)


def _at_version(chat: Chat, form: QueryDict) -> Chat:
    chat.version = validated(AssistantChoice, form).get("version", chat.version)
    return chat


def _input(request: HttpRequest, chat: Chat) -> Any:
    if "as_fields" in request.POST and "as_json" not in request.POST:
        if not (form := inputs.form_for(chats.schemas(chat).get("input_schema"), request.POST)):
            raise Conflict("The graph's input has changed. Reload the page.")
        return form.value()
    if not (text := formtext.read(request.POST, "message")).strip():
        raise Invalid("message: Write something first.")
    if "as_json" in request.POST:
        return formtext.parse_json_field("message", text)
    return {"messages": [{"role": "user", "content": text}]}


def _config(request: HttpRequest) -> Json:
    """The config that was typed, with the context as its `configurable`, which mirrors it."""
    config, context = (_object(request, name) for name in ("config", "context"))
    if not isinstance(typed := config.get("configurable", {}), dict):
        raise Invalid("config: configurable must be an object.")
    return {**config, "configurable": context | typed}


def _object(request: HttpRequest, name: str) -> Json:
    value = formtext.parse_json_field(name, request.POST.get(name, "").strip() or "{}")
    if not isinstance(value, dict):
        raise Invalid(f"{name}: Must be an object.")
    return value


def _settings(config: Json) -> dict[str, str]:
    """The text of the page's two boxes."""
    shown = display.redacted(config)
    context = shown.pop("configurable", {})
    return {"context": display.as_json(context), "config": display.as_json(shown)}


def _page(request: HttpRequest, chat: Chat, **context: Any) -> HttpResponse:
    versions = AssistantVersion.objects.filter(assistant=chat.assistant_id).order_by("-version")
    numbers = versions.values_list("version", flat=True)[:_MOST_VERSIONS]
    chosen = {str(chat.assistant_id): chats.definition(chat).name[:60]}
    recent = chats.own(request).defer("config").order_by("-created_at")[:_RECENT_CHATS]
    schemas = chats.schemas(chat)
    context |= {
        "chat": chat,
        "assistants": chosen | filters.assistant_names(),
        "versions": sorted({chat.version, *numbers}, reverse=True),
        "settings": _settings(chat.config),
        "defaults": _settings(chats.default_config(chat)),
        "fields": inputs.form_for(schemas.get("input_schema")),
        "context_keys": inputs.hints(schemas.get("context_schema")),
        "tools": chats.tools(chat),
        "recent": [(each, history.title(each)) for each in recent],
    }
    return render(request, "playground/page.html", "Playground", **context)
