"""Runs that staff start on a user's behalf: answers to interrupts, and retries."""

from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

from django.http import HttpRequest

from agentserver import graphs
from agentserver.api.errors import Conflict
from agentserver.auth import callers
from agentserver.console import audit, reading
from agentserver.console.models import StaffAction
from agentserver.encoding import Json
from agentserver.graphs import runconfig
from agentserver.protocols.a2a import tasks as a2a
from agentserver.protocols.invocations import driver as invocations
from agentserver.runtime import backends
from assistants.models import AssistantVersion
from runs import admission
from runs.models import Run, RunStatus, Strategy
from runs.serializers import run_options
from threads import access
from threads.models import Thread, ThreadStatus

RETRIABLE = (RunStatus.ERROR, RunStatus.TIMEOUT, RunStatus.INTERRUPTED)

_INHERITED = (
    *("stream_mode", "interrupt_before", "interrupt_after", "durability", "webhook"),
    *("feedback_keys", "langsmith_tracer"),
)
_STARTED = "Started run "


class Retry(NamedTuple):
    """Who retried a run and when, and the run that this started."""

    staff: str
    at: datetime
    run_id: str


def last_run(thread: Thread) -> Run | None:
    """The last run that started. It wrote the state, so its user and config fit the graph."""
    return thread.runs.filter(attempt__gt=0).order_by("-created_at").first()


def state_token(thread: Thread) -> str:
    """Identify the state that a form was shown for, so that a stale answer is refused.

    Interrupt ids are not enough: a node that asks twice gives both questions the same one.
    """
    return thread.state_updated_at.isoformat()


def lock_unchanged(thread_id: UUID, seen: str) -> Thread:
    """Lock a thread, or raise `Conflict` if it has changed since the state token `seen`."""
    thread = access.lock(thread_id)
    if thread.is_working or state_token(thread) != seen:
        raise Conflict(_conflict_reason(thread))
    return thread


def resume(request: HttpRequest, thread: Thread, answers: Json | None, note: str) -> Run:
    """Answer a locked thread's interrupts by id, or with None go on past a breakpoint."""
    given: Json = {"command": {"resume": answers}} if answers else {}
    model = last_run(thread) or _placeholder_run(thread)
    if model.metadata.get(a2a.CANCELED):
        raise Conflict("The A2A client has cancelled this task.")
    first = model.metadata.get(a2a.ANSWERS_RUN) or str(model.pk)
    given["multitask_strategy"] = Strategy.ENQUEUE.value  # Ahead of any that is not due yet.
    given["metadata"] = {**model.metadata, a2a.ANSWERS_RUN: first}
    run = _start(request, model, thread.pk, given)
    action = "answer" if answers else "continue"
    audit.record(request, action, f"Thread {thread.pk}", note, thread_id=thread.pk, run_id=run.pk)
    return run


def retry_of(run_id: UUID) -> Retry | None:
    retries = StaffAction.objects.filter(action="retry", run_id=run_id)
    found = retries.values_list("staff", "at", reading.RawJson("note")).first()
    if not found:
        return None
    note = reading.decode_raw(found[2])
    return Retry(found[0], found[1], note.removeprefix(_STARTED).removesuffix("."))


def retry(request: HttpRequest, run: Run, thread: Thread, input: Any) -> Run:
    """Start a failed or stopped run again, on its locked thread. Each can be retried once.

    `input` takes the place of the run's own, if that must be sent again.
    """
    if given := _retry_input(run, thread):
        given["input"] = input
    again = _start(request, run, None if thread.discarded else thread.pk, given)
    note = f"{_STARTED}{again.pk}."
    audit.record(request, "retry", f"Run {run.pk}", note, thread_id=thread.pk, run_id=run.pk)
    return again


def retry_warnings(run: Run, thread: Thread) -> list[str]:
    """What a retry would do that staff may not expect. It raises if no retry is possible."""
    if not (given := _retry_input(run, thread)) or thread.discarded:
        return []
    warnings = []
    if thread.waiting_since and (given["command"] or {}).get("resume") is not None:
        warnings.append("A request is waiting. The retry sends it this run's answer again.")
    elif thread.waiting_since:
        warnings.append(
            "A request is waiting for an answer. The retry discards it, and its tool calls are "
            "not run."
        )
    elif thread.resting_status == ThreadStatus.INTERRUPTED and given["input"]:
        warnings.append("The thread is paused partway. The retry discards its remaining steps.")
    if given["input"] and thread.runs.filter(created_at__gt=run.created_at).exists():
        warnings.append("The thread has had newer runs. The retry sends this run's input again.")
    return warnings


def _retry_input(run: Run, thread: Thread) -> Json:
    """The input, command and checkpoint with which to retry a run.

    It is empty if the thread stands where the run left it, since input must not go in twice.
    """
    if run.status not in RETRIABLE:
        raise Conflict("Only a run that failed or was stopped can be retried.")
    if earlier := retry_of(run.pk):
        raise Conflict(f"{earlier.staff} has retried this run already.")
    if lost_its_assistant(run):
        raise Conflict("The run's assistant has been deleted.")
    if thread.unfinished_runs:
        raise Conflict("The thread has another run that has not ended. Wait for it, or cancel it.")
    head = {"thread_id": str(thread.pk), "checkpoint_ns": ""}
    stored = None if thread.discarded else backends.checkpointer().get_tuple({"configurable": head})
    if stored and stored.metadata.get("run_id") == str(run.pk):
        return {}
    if _is_invocation(run):
        raise Conflict("This invocation's message must be sent again by its client.")
    if not run.options.input and thread.runs.filter(created_at__gt=run.created_at).exists():
        raise Conflict("This run went on from a state that the thread has since left.")
    return {name: run.kwargs.get(name) for name in ("input", "command", "checkpoint")}


def _start(request: HttpRequest, model: Run, thread_id: UUID | None, given: Json) -> Run:
    """Admit a run with the user, assistant version, config and webhook of the run `model`."""
    config = dict(model.config)
    own = runconfig.own_values(config.pop("configurable", {}))
    options = {
        **{name: model.kwargs.get(name) for name in _INHERITED},
        "assistant_id": str(model.assistant_id),
        "config": config,
        "context": {**own, **model.options.context},
        "metadata": model.metadata,
        "stream_subgraphs": model.options.subgraphs,
        "multitask_strategy": Strategy.REJECT.value,
        **given,
    }
    origin = admission.Origin(
        assistant_version=model.assistant_version,
        queued_like=model,
        configurable={"cron_id": model.cron_id} if model.cron_id else {},
        private_configurable=model.private.get("configurable", {}),
        driver=None if _is_invocation(model) else model.private.get("driver"),
        base_url=model.private.get("base_url", ""),
    )
    if lost_its_assistant(model):
        # The run has a copy of all that the assistant gave it. Version 1 is the bare graph.
        graphs.require(model.graph_id)
        options["assistant_id"] = model.graph_id
        tools = model.config.get("configurable", {}).get(runconfig.TOOLS_KEY, [])
        origin = replace(origin, assistant_version=1, tools=tools)
    caller = audit.caller(request, model.user)
    return admission.admit(caller, thread_id, run_options(options), origin)


def lost_its_assistant(run: Run) -> bool:
    """Whether the assistant that a run used has been deleted."""
    versions = AssistantVersion.objects.filter(assistant=run.assistant_id, graph_id=run.graph_id)
    return (
        bool(run.assistant_version) and not versions.filter(version=run.assistant_version).exists()
    )


def _is_invocation(run: Run) -> bool:
    """Whether the run serves an invocation, whose input and result belong to one request."""
    return run.private.get("driver") == invocations.NAME


def _placeholder_run(thread: Thread) -> Run:
    """An unsaved run to copy settings from, for a thread that has no run of its own."""
    if callers.app_rules():
        raise Conflict("No run on this thread says which user to act as. Its owner must answer.")
    assistant = thread.config.get("configurable", {}).get("assistant_id") or thread.graph_id
    return Run(assistant_id=assistant or "", assistant_version=0, config=thread.config)


def _conflict_reason(thread: Thread) -> str:
    dismissals = StaffAction.objects.filter(action="dismiss", thread_id=thread.pk)
    # The row is written just after the state, in the same transaction.
    if first := dismissals.filter(at__gte=thread.state_updated_at).first():
        return f"{first.staff} dismissed the request first."
    latest = thread.runs.order_by("-created_at").values_list("pk", flat=True).first()
    answers = StaffAction.objects.filter(action__in=("answer", "continue"))
    if latest and (first := answers.filter(run_id=latest).first()):
        return f"{first.staff} answered first."
    return "The thread has moved on since you opened it."
