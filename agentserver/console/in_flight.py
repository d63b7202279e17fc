"""What a stop cut short: names from the run's steps, and arguments from the checkpoints."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from django.http import HttpRequest

from agentserver.api.errors import NotFound
from agentserver.background import eventloop
from agentserver.console import payloads, thread_state
from agentserver.console.reading import ReadResult, try_read
from agentserver.encoding import Json
from runs.models import Run, Transition
from runs.steps import endings
from runs.steps.models import InFlight, Step, StepKind, StepStatus
from runs.steps.writer import PLACE_OF_A_CALL
from threads.models import Thread

_MOST_ARGUMENTS_READ = 20


@dataclass
class Cut:
    """A step that was under way."""

    kind: str
    name: str
    nodes: str
    since: datetime
    is_late: bool
    """It began after the stop, as it may in synchronous code."""
    call: ReadResult[Any] = field(default_factory=ReadResult)
    """For a tool, the call as the model made it."""


@dataclass
class Account:
    tools: list[Cut] = field(default_factory=list)
    others: list[Cut] = field(default_factory=list)
    """The model calls and nodes that were waiting for no other step."""
    asked: list[Any] = field(default_factory=list)
    """Calls that the model had made, and that were neither running nor finished."""
    unrecorded: bool = False
    """The attempt has no steps, so `asked` is all that is known."""
    problem: str = ""


def of(request: HttpRequest, stop: Transition) -> Account:
    if not stop.attempt:
        return Account()
    at_checkpoint = try_read(_unanswered_at_checkpoint, request, stop)
    asked = at_checkpoint.value or []
    if not (noted := InFlight.objects.filter(run_id=stop.run_id, attempt=stop.attempt).first()):
        return Account(asked=asked, unrecorded=True, problem=at_checkpoint.problem)
    account, steps = Account(), noted.steps
    asked = _not_finished(stop, asked, anything_ran=bool(steps))
    parents = {step["parent"] for step in steps.values()}
    for number in sorted(map(int, steps)):
        step = steps[str(number)]
        since = datetime.fromtimestamp(step["started_at"], UTC)
        nodes = endings.nodes_around(steps, number)
        cut = Cut(step["kind"], step["name"], nodes, since, is_late=since > stop.at)
        if cut.kind == StepKind.TOOL:
            if call := next((call for call in asked if _is_of(call, step)), None):
                asked.remove(call)
                cut.call = ReadResult(call)
            elif len(account.tools) < _MOST_ARGUMENTS_READ:
                cut.call = try_read(_call_of, request, stop, step)
            account.tools.append(cut)
        elif number not in parents:
            account.others.append(cut)
    account.asked = asked
    return account


def _is_of(call: Any, step: Json) -> bool:
    if step["tool_call_id"]:
        return call["id"] == step["tool_call_id"]
    return call["name"] == step["name"] and not step["namespace"]


def _not_finished(stop: Transition, calls: list[Any], *, anything_ran: bool) -> list[Any]:
    """Leave out the calls that had finished, whose results a checkpoint gets only with the rest."""
    of_attempt = Step.objects.filter(run=stop.run_id, attempt=stop.attempt)
    if not calls or (anything_ran and not of_attempt.exists()):  # Its steps have expired.
        return []
    ended = {"kind": StepKind.TOOL, "status__in": (StepStatus.SUCCESS, StepStatus.ERROR)}
    of_thread = Step.objects.filter(run__thread=stop.thread_id, ended_at__lte=stop.at, **ended)
    named = of_thread.filter(tool_call_id__in=[call["id"] for call in calls])
    ids = set(named.values_list("tool_call_id", flat=True))
    # A node that passes a tool only its arguments leaves the step without the call's id.
    unnamed = of_attempt.filter(tool_call_id=None, checkpoint_id=stop.checkpoint_id, **ended)
    names = set(unnamed.values_list("name", flat=True))
    return [call for call in calls if call["id"] not in ids and call["name"] not in names]


def _unanswered_at_checkpoint(request: HttpRequest, stop: Transition) -> list[Any]:
    thread = _thread(request, stop)
    return thread_state.unanswered_calls(thread, stop.checkpoint_id) if stop.checkpoint_id else []


def _call_of(request: HttpRequest, stop: Transition, step: Json) -> Any:
    run = Run(thread=_thread(request, stop), checkpoint_id=stop.checkpoint_id)
    place = Step(**{name: step[name] for name in PLACE_OF_A_CALL})
    if not (call := eventloop.call(payloads.of(run, place)).call):
        raise NotFound("No checkpoint holds them.")
    return call


def _thread(request: HttpRequest, stop: Transition) -> Thread:
    if not request.user.has_perm("threads.view_thread"):
        raise NotFound("Your account may not see threads.")
    if stop.status == Transition.ROLLED_BACK:
        raise NotFound("The rollback erased all that the run wrote.")
    threads = Thread.with_discarded.defer("values", "interrupts")
    if not (thread := threads.filter(pk=stop.thread_id).first()):
        raise NotFound("The thread is gone.")
    return thread
