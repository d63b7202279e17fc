"""The commands that HTTP and WebSocket share. Each runs on a request thread."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any
from uuid import UUID

from rest_framework import serializers

from agentserver.api.errors import Invalid
from agentserver.api.serializers import Anything, Items, Options, Text, validated
from agentserver.auth.callers import Caller
from agentserver.encoding import Json
from agentserver.events.entries import UNKNOWN_NUMBER, EventId
from agentserver.protocols import interrupts
from agentserver.protocols.events import driver, inspection, wire
from agentserver.protocols.events.errors import ProtocolError
from runs import admission
from runs.admission import Origin
from runs.models import Run
from runs.options import RunOptions
from runs.serializers import run_options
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
    """Who sends a command, on which thread, and through which request."""

    caller: Caller
    thread_id: UUID
    origin: Origin


def execute(context: Context, command: Json) -> Json:
    """Carry out a command, and return its success message."""
    if not (handler := _HANDLERS.get(command["method"])):
        raise ProtocolError("unknown_command", f"There is no command {command['method']!r}.")
    if not isinstance(command["params"], dict):
        raise Invalid("params: Must be an object.")
    return {"type": "success", "id": command["id"], **handler(context, command["params"])}


@access.retry_if_changed
def _start(context: Context, params: Json) -> Json:
    """Start a run. On a thread that waits for an answer, the input is that answer."""
    options = _options({**params, "command": None, "if_not_exists": "create"})
    if options.execution.input is None or options.execution.checkpoint:
        return _admit(context, options)
    # No handler has been asked, so nothing is refused until one has said who may know.
    thread = access.peek(context.thread_id)
    if waiting := interrupts.unanswered(thread) if thread else []:
        if len(waiting) > 1:
            access.readable(context.caller, context.thread_id)
        command = {"resume": interrupts.answers_by_id(options.execution.input, waiting)}
        execution = replace(options.execution, input=None, command=command)
        options = replace(options, execution=execution)
    return _admit(context, options, decided_on=thread)


@access.retry_if_changed
def _respond(context: Context, params: Json) -> Json:
    if "responses" in params:
        given = validated(_Answers, params)["responses"]
    else:
        given = [validated(_Answer, params)]
    answers = {each["interrupt_id"]: each["response"] for each in given}
    thread = access.readable(context.caller, context.thread_id)
    if unknown := answers.keys() - set(interrupts.unanswered(thread)):
        raise ProtocolError(
            "no_such_interrupt", f"Interrupt {min(unknown)} is not waiting for an answer."
        )
    command = {"resume": answers, "update": params.get("update"), "goto": params.get("goto")}
    own = {"assistant_id": _assistant_of(thread), "command": command, "input": None}
    return _admit(context, _options({**params, **own}), decided_on=thread)


def _fork(context: Context, params: Json) -> Json:
    thread = access.readable(context.caller, context.thread_id)
    inspection.require_checkpoint(context.caller, thread, params)
    options = _options({**params, "assistant_id": _assistant_of(thread), "command": None})
    started = _admit(context, options)
    return {**started, "result": {**started["result"], "thread_id": thread.pk}}


def _assistant_of(thread: Thread) -> str | None:
    return thread.state_config.get("configurable", {}).get("assistant_id") or thread.graph_id


def _options(params: Json) -> RunOptions:
    """A command's run options, with the default stream mode for the ordinary streams."""
    return run_options({**params, "stream_mode": None, "stream_subgraphs": None})


def _admit(context: Context, options: RunOptions, **origin_fields: Any) -> Json:
    origin = replace(context.origin, driver=driver.NAME, awaited=True, **origin_fields)
    run = admission.admit(context.caller, context.thread_id, options, origin)
    return {"result": {"run_id": run.pk}, "meta": {"applied_through_seq": _seq_before(run)}}


def _seq_before(run: Run) -> int:
    """The seq from which a client must listen to miss nothing of the run."""
    if run.first_epoch:  # A repeated request.
        return wire.seq_of(EventId(run.first_epoch, 0))
    epoch, number = run.thread.log_tail
    return wire.seq_of(EventId(epoch, 0 if number == UNKNOWN_NUMBER else number))


def _read_only(look: Callable[[Caller, Thread, Json], Json]) -> Callable[[Context, Json], Json]:
    def handle(context: Context, params: Json) -> Json:
        thread = access.readable(context.caller, context.thread_id)
        return {"result": look(context.caller, thread, params)}

    return handle


def _unsupported(message: str) -> Callable[[Context, Json], Any]:
    def handle(context: Context, params: Json) -> None:
        raise ProtocolError("not_supported", message)

    return handle


_HANDLERS: dict[str, Callable[[Context, Json], Json]] = {
    "run.start": _start,
    "input.respond": _respond,
    "input.inject": _unsupported("A running graph takes no input. Queue a run with run.start."),
    "agent.getTree": _read_only(inspection.tree),
    "state.get": _read_only(inspection.state_of),
    "state.listCheckpoints": _read_only(inspection.checkpoints),
    "state.fork": _fork,
    **dict.fromkeys(
        ("subscription.subscribe", "subscription.unsubscribe"),
        _unsupported("Over HTTP, subscribe by posting to /threads/{thread_id}/stream/events."),
    ),
    "subscription.reconnect": _unsupported("Subscribe again, with the last seq as `since`."),
}
