"""What staff do in a chat. Its runs are ordinary ones, but with the playground's tools."""

from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest

from agentserver.api.errors import Conflict, Invalid, NotFound
from agentserver.auth.callers import UNRESTRICTED
from agentserver.console import (
    audit,
    display,
    followups,
    questions,
    reading,
    stopping,
)
from agentserver.console.playground.models import Chat
from agentserver.console.tools import operations as registry
from agentserver.console.tools.models import Stage
from agentserver.encoding import Json
from agentserver.graphs import runconfig
from assistants import introspection
from assistants import operations as assistants
from assistants.models import Assistant, AssistantVersion
from runs import admission
from runs.models import UNFINISHED, CancelAction, Run, RunStatus, Strategy
from runs.serializers import run_options
from threads import access
from threads import operations as threads
from threads.models import Thread, ThreadStatus


class QuestionWaits(Conflict):
    """New input would discard a question. Sending `seen` as the field `discard` confirms that."""

    def __init__(self, seen: str) -> None:
        super().__init__(
            "The assistant is waiting for an answer. If you send this, its request is discarded, "
            "and the model is told that its tool calls got no result."
        )
        self.seen = seen


def own(request: HttpRequest) -> QuerySet[Chat]:
    """The signed-in staff member's chats."""
    return Chat.objects.filter(staff=request.user.get_username())


def find(request: HttpRequest, thread_id: UUID) -> Chat:
    if not (chat := own(request).filter(pk=thread_id).first()):
        raise NotFound("You have no such chat. Its thread may have been deleted.")
    return chat


def draft(request: HttpRequest, assistant_id: str, version: int | None = None) -> Chat:
    """Make an unsaved chat. It is stored with its first message."""
    assistant = assistants.runnable(audit.caller(request), assistant_id)
    chat = Chat(staff=request.user.get_username(), assistant_id=assistant.pk)
    chat.version = version or assistant.version
    chat.config = default_config(chat)
    return chat


def definition(chat: Chat) -> AssistantVersion:
    """The assistant version that the chat uses."""
    return assistants.version_of(assistants.readable(UNRESTRICTED, chat.assistant_id), chat.version)


def default_config(chat: Chat) -> Json:
    """The version's config, with its context as `configurable` and its secrets hidden."""
    return display.redacted(_assistant_config(chat))


def schemas(chat: Chat) -> Json:
    """The schemas of the chat's graph, or none if they cannot be read. This runs the app's code."""
    as_run = Assistant(
        pk=chat.assistant_id,
        graph_id=definition(chat).graph_id,
        config=_assistant_config(chat),
        registry_tools=tools(chat),
    )
    return reading.try_read(introspection.schemas, UNRESTRICTED, as_run).value or {}


def tools(chat: Chat) -> list[Json]:
    return registry.definitions(chat.assistant_id, Stage.PLAYGROUND)


@transaction.atomic
def begin(request: HttpRequest, chat: Chat, input: Any, config: Json) -> None:
    """Store a draft chat with its thread, and send the first message."""
    threads.insert(chat.pk, {"playground": chat.staff})
    chat.save(force_insert=True)
    send(request, chat, input, config)


@transaction.atomic
def send(request: HttpRequest, chat: Chat, input: Any, config: Json) -> None:
    thread, note = access.lock(chat.pk), "Sent a message."
    if thread.unfinished_runs:
        raise Conflict("The assistant is still answering.")
    if thread.waiting_since or _is_at_a_breakpoint(thread):
        if request.POST.get("discard") != (seen := followups.state_token(thread)):
            raise QuestionWaits(seen)
        note = "Sent a message, and discarded the request that waited."
    _run(request, chat, config, {"input": input}, note)


@transaction.atomic
def answer(request: HttpRequest, chat: Chat, asked: list[questions.Question], config: Json) -> None:
    """Resume a chat with the posted answers. A breakpoint needs none."""
    thread = followups.lock_unchanged(chat.pk, request.POST.get("seen", ""))
    if thread.status != ThreadStatus.INTERRUPTED:
        raise Conflict("The assistant is not waiting for an answer.")
    errors = [each for q in asked for form in q.forms for each in form.errors.values()]
    if errors:
        raise Invalid(" ".join(str(text) for of_field in errors for text in of_field))
    given = {"command": {"resume": {q.id: q.answer for q in asked}}} if asked else {}
    _run(request, chat, config, given, " ".join(q.outline for q in asked) or "Went on.")


@transaction.atomic
def stop(request: HttpRequest, chat: Chat) -> None:
    unfinished = Run.objects.filter(thread=chat.pk, status__in=UNFINISHED)
    if not (run_id := unfinished.values_list("pk", flat=True).first()):
        raise NotFound("The run has ended already.")
    stopping.stop(request, chat.pk, run_id, CancelAction.INTERRUPT)
    _record(request, chat, "Stopped the run.", run_id)


def _is_at_a_breakpoint(thread: Thread) -> bool:
    """Whether the graph paused by itself. A run that was stopped leaves steps to do as well."""
    if thread.resting_status != ThreadStatus.INTERRUPTED:
        return False
    last = followups.last_run(thread)
    return bool(last and last.status == RunStatus.SUCCESS)


def _run(request: HttpRequest, chat: Chat, config: Json, given: Json, note: str) -> None:
    config = _with_secrets(config, chat.config)  # Those that were typed for an earlier run.
    options = {
        "assistant_id": str(chat.assistant_id),
        "config": _with_secrets(config, _assistant_config(chat)),
        "stream_mode": ["messages-tuple"],
        "stream_subgraphs": True,
        "keep_stopped_answer": True,
        "multitask_strategy": Strategy.REJECT.value,
        **given,
    }
    origin = admission.Origin(assistant_version=chat.version, tools=tools(chat))
    run = admission.admit(audit.caller(request), chat.pk, run_options(options), origin)
    chat.config = config
    chat.save(update_fields=["config", "version"])
    _record(request, chat, note, run.pk)


def _record(request: HttpRequest, chat: Chat, note: str, run_id: UUID) -> None:
    subject = f"Assistant {chat.assistant_id}, version {chat.version}"
    audit.record(request, "playground", subject, note, thread_id=chat.pk, run_id=run_id)


def _assistant_config(chat: Chat) -> Json:
    version = definition(chat)
    return runconfig.merged(version.config, {"configurable": version.context})


def _with_secrets(typed: Any, original: Any) -> Any:
    """Put back what the page hid, wherever it was left as shown."""
    if isinstance(typed, str) and typed == display.redacted(original):
        return original
    if isinstance(typed, list) and isinstance(original, list):
        return [*map(_with_secrets, typed, original), *typed[len(original) :]]
    if not (isinstance(typed, dict) and isinstance(original, dict)):
        return typed
    shown = display.redacted(original)
    # Only text is compared, since to Python `0` is `false`.
    return typed | {
        key: original[key]
        if isinstance(typed[key], str) and typed[key] == shown[key]
        else _with_secrets(typed[key], original[key])
        for key in typed.keys() & original.keys()
    }
