"""The commands that HTTP and WebSocket share. Each runs on a database thread."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any
from uuid import UUID

from django.db import transaction
from rest_framework import serializers

from agentserver.core.auth import Caller
from agentserver.core.encoding import Json
from agentserver.core.errors import Invalid
from agentserver.core.events.entries import UNKNOWN_NUMBER, EventId
from agentserver.core.serializers import Anything, Items, Options, Text, validated
from agentserver.protocols import interrupts
from agentserver.protocols.events import driver, inspection, wire
from agentserver.protocols.events.errors import Refusal
from runs import admission
from runs.admission import Origin
from runs.models import Run
from runs.serializers import RunCreate
from threads import access
from threads.models import Thread


class ProtocolCommand(Options):
    id = serializers.IntegerField(min_value=0, max_value=2**53)
    method = Text()
    params = Anything(default=dict)


class _Answer(Options):
    interrupt_id = Text()
    response = Anything(allow_null=True)


class _Answers(Options):
    responses = Items(child=_Answer(), min_length=1)


@dataclass(frozen=True)
class Context:
    caller: Caller
    thread_id: UUID
    origin: Origin


def answer(context: Context, command: Json) -> Json:
    if not (handler := _HANDLERS.get(command["method"])):
        raise Refusal("unknown_command", f"There is no command {command['method']!r}.")
    if not isinstance(command["params"], dict):
        raise Invalid("params: Must be an object.")
    return {"type": "success", "id": command["id"], **handler(context, command["params"])}


@transaction.atomic
def _start(context: Context, params: Json) -> Json:
    """On a thread that waits for an answer, the input is that answer."""
    options = _options({**params, "command": None, "if_not_exists": "create"})
    may_answer = options.get("input") is not None and not options.get("checkpoint")
    if may_answer and (waiting := _waiting(context)):
        options["command"] = {"resume": interrupts.addressed(options.pop("input"), waiting)}
    return _admit(context, options)


def _waiting(context: Context) -> list[str]:
    """Asks no handler, so it must not refuse: admission has yet to decide who may know."""
    thread = access.try_lock(context.thread_id)
    waiting = interrupts.unanswered(thread) if thread else []
    if len(waiting) > 1:
        access.readable(context.caller, context.thread_id)
    return waiting


@transaction.atomic
def _respond(context: Context, params: Json) -> Json:
    if "responses" in params:
        given = validated(_Answers, params)["responses"]
    else:
        given = [validated(_Answer, params)]
    answers = {each["interrupt_id"]: each["response"] for each in given}
    thread = _locked(context)
    if unknown := answers.keys() - set(interrupts.unanswered(thread)):
        raise Refusal(
            "no_such_interrupt", f"Interrupt {min(unknown)} is not waiting for an answer."
        )
    command = {"resume": answers, "update": params.get("update"), "goto": params.get("goto")}
    own = {"assistant_id": _assistant_of(thread), "command": command, "input": None}
    return _admit(context, _options({**params, **own}))


def _fork(context: Context, params: Json) -> Json:
    thread = access.readable(context.caller, context.thread_id)
    inspection.require_checkpoint(context.caller, thread, params)
    options = _options({**params, "assistant_id": _assistant_of(thread), "command": None})
    started = _admit(context, options)
    return {**started, "result": {**started["result"], "thread_id": thread.pk}}


def _locked(context: Context) -> Thread:
    return access.lock(context.thread_id, access.allowed(context.caller, "read", context.thread_id))


def _assistant_of(thread: Thread) -> str | None:
    return thread.state_config.get("configurable", {}).get("assistant_id") or thread.graph_id


def _options(params: Json) -> Json:
    """On the ordinary streams, these runs show their values."""
    return validated(RunCreate, {**params, "stream_mode": None, "stream_subgraphs": None})


def _admit(context: Context, options: Json) -> Json:
    origin = replace(context.origin, driver=driver.NAME)
    run = admission.admit(context.caller, context.thread_id, options, origin)
    return {"result": {"run_id": run.pk}, "meta": {"applied_through_seq": _seq_before(run)}}


def _seq_before(run: Run) -> int:
    """Listening from here misses nothing of the run."""
    if run.first_epoch:  # A repeated request.
        return wire.seq_of(EventId(run.first_epoch, 0))
    epoch, number = run.thread.log_tail
    return wire.seq_of(EventId(epoch, 0 if number == UNKNOWN_NUMBER else number))


def _reading(look: Callable[[Caller, Thread, Json], Json]) -> Callable[[Context, Json], Json]:
    def handle(context: Context, params: Json) -> Json:
        thread = access.readable(context.caller, context.thread_id)
        return {"result": look(context.caller, thread, params)}

    return handle


def _refusing(message: str) -> Callable[[Context, Json], Any]:
    def handle(context: Context, params: Json) -> None:
        raise Refusal("not_supported", message)

    return handle


_HANDLERS: dict[str, Callable[[Context, Json], Json]] = {
    "run.start": _start,
    "input.respond": _respond,
    "input.inject": _refusing("A running graph takes no input. Queue a run with run.start."),
    "agent.getTree": _reading(inspection.tree),
    "state.get": _reading(inspection.state_of),
    "state.listCheckpoints": _reading(inspection.checkpoints),
    "state.fork": _fork,
    **dict.fromkeys(
        ("subscription.subscribe", "subscription.unsubscribe"),
        _refusing("Over HTTP, subscribe by posting to /threads/{thread_id}/stream/events."),
    ),
    "subscription.reconnect": _refusing("Subscribe again, with the last seq as `since`."),
}
