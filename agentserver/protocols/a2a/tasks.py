"""Starting, finding and cancelling tasks. A task has the id of its first run."""

from dataclasses import dataclass, replace
from uuid import UUID, uuid4

from django.db import transaction
from django.db.models import Q
from django.db.models.functions import Now

from agentserver.api.errors import Invalid, NotFound
from agentserver.auth.callers import Caller
from agentserver.encoding import Json
from agentserver.protocols import conversation, interrupts
from agentserver.protocols.a2a import requests
from agentserver.protocols.jsonrpc import RpcError
from assistants.models import Assistant
from runs import admission, lifecycle, operations
from runs.admission import Origin
from runs.audit import Reason
from runs.models import CancelAction, Run, RunStatus
from runs.serializers import run_options
from threads import access, snapshots
from threads.models import Thread, ThreadStatus

NOT_FOUND = -32001
NOT_CANCELABLE = -32002
NO_PUSH_NOTIFICATIONS = -32003
UNSUPPORTED = -32004
NO_EXTENDED_CARD = -32007

RESUMES = "a2a_task_id"
CANCELED = "a2a_canceled"
ANSWERS_RUN = "answers_run_id"
"""The metadata key by which a run that staff start names the run, or task, that it answers."""


@dataclass(frozen=True)
class Task:
    """An A2A task: the id of its first run, and its latest run."""

    id: UUID
    run: Run

    @property
    def ids(self) -> Json:
        return {"taskId": self.id, "contextId": self.run.thread_id}

    def awaits_input(self, thread: Thread) -> bool:
        """Whether the task is paused, not cancelled, and still the last to change its thread."""
        return (
            self.run.status == RunStatus.SUCCESS
            and not self.run.metadata.get(CANCELED)
            and thread.resting_status == ThreadStatus.INTERRUPTED
            and thread.checkpoint_id == self.run.checkpoint_id
            and not thread.runs.filter(created_at__gt=self.run.created_at).exists()
        )


def find(caller: Caller, assistant: Assistant, reference: str) -> Task:
    """Get a task of this assistant that the caller may read."""
    try:
        task_id = UUID(reference)
        thread_id = Run.objects.values_list("thread", flat=True).get(
            pk=task_id, assistant_id=assistant.pk
        )
        return latest(Task(task_id, operations.readable(caller, thread_id, task_id, result=True)))
    except (ValueError, Run.DoesNotExist, NotFound):
        raise not_found(reference) from None


def latest(task: Task) -> Task:
    """Reload a task with its newest run, which a client or staff may have started."""
    runs = Run.objects.filter(thread=task.run.thread_id).defer("kwargs", "private")
    by_client, by_staff = (
        Q(metadata__contains={key: str(task.id)}) for key in (RESUMES, ANSWERS_RUN)
    )
    resumed = runs.filter(by_client | by_staff).order_by("-created_at")
    if run := resumed.first() or runs.filter(pk=task.id).first():
        return Task(task.id, run)
    raise not_found(task.id)


def not_found(reference: object) -> RpcError:
    return RpcError(NOT_FOUND, f"Task {reference} not found.")


def send(caller: Caller, assistant: Assistant, given: Json, origin: Origin, mode: str) -> Task:
    """Start a task with a message, or resume the one that the message names."""
    message = given["message"]
    metadata = {k: v for k, v in given["metadata"].items() if k not in (RESUMES, CANCELED)}
    options = {"assistant_id": str(assistant.pk), "metadata": metadata, "stream_mode": mode}
    if message.get("taskId"):
        return _resume(caller, find(caller, assistant, message["taskId"]), message, options, origin)
    _require_messages(caller, assistant)
    options |= {"input": requests.as_input(message), "if_not_exists": "create"}
    thread_id = message.get("contextId") or uuid4()
    waiting = _waiting_run(thread_id) if "contextId" in message else None
    run = admission.admit(caller, thread_id, run_options(options), origin)
    if waiting and waiting.created_at < run.created_at:  # A repeated request gives an older run.
        _mark_canceled(waiting)
    return Task(run.pk, run)


def _waiting_run(thread_id: UUID) -> Run | None:
    thread = access.peek(thread_id)
    if not thread or thread.resting_status != ThreadStatus.INTERRUPTED:
        return None
    last = thread.runs.defer("kwargs", "private").order_by("-created_at").first()
    return last if last and Task(last.pk, last).awaits_input(thread) else None


def _mark_canceled(run: Run) -> None:
    metadata = {**run.metadata, CANCELED: True}
    Run.objects.filter(pk=run.pk).update(metadata=metadata, updated_at=Now())


def _require_messages(caller: Caller, assistant: Assistant) -> None:
    schema = conversation.input_schema(caller, assistant) or {}
    if "properties" in schema and "messages" not in schema["properties"]:
        raise Invalid(f"The graph {assistant.graph_id!r} needs `messages` in its input for A2A.")


def cancel(caller: Caller, task: Task) -> Task:
    """Cancel a task that is running or waiting for input."""
    allowed = operations.may_cancel(caller, task.run.thread_id, [task.run.pk])
    with transaction.atomic():
        thread, task = access.lock(task.run.thread_id, allowed), latest(task)
        if not task.run.finished:
            lifecycle.cancel(thread, [task.run.pk], CancelAction.INTERRUPT, Reason.of(caller))
        elif task.awaits_input(thread):
            _mark_canceled(task.run)
            snapshots.save(thread)  # So that an answer on its way sees the change.
        else:
            raise RpcError(NOT_CANCELABLE, f"Task {task.id} has ended.")
    return task


@access.retry_if_changed
def _resume(caller: Caller, task: Task, message: Json, options: Json, origin: Origin) -> Task:
    thread, options = access.find(task.run.thread_id), dict(options)
    if message.get("contextId", thread.pk) != thread.pk:
        raise Invalid(f"message.contextId: Task {task.id} belongs to another context.")
    if not latest(task).awaits_input(thread):
        raise RpcError(UNSUPPORTED, f"Task {task.id} is not waiting for input. Omit its taskId.")
    if waiting := interrupts.unanswered(thread):  # Otherwise it is at a breakpoint, and goes on.
        options["command"] = {
            "resume": interrupts.answers_by_id(requests.as_answer(message), waiting)
        }
    options["metadata"][RESUMES] = str(task.id)
    origin = replace(origin, decided_on=thread)
    return Task(task.id, admission.admit(caller, thread.pk, run_options(options), origin))
