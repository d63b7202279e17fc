"""A task as clients see it: at one moment, or as a stream of updates."""

from contextlib import aclosing
from dataclasses import replace
from typing import Any

from agentserver.auth.callers import User
from agentserver.encoding import Json, loads, plain
from agentserver.protocols import conversation
from agentserver.protocols.a2a import requests, tasks
from agentserver.protocols.a2a.tasks import Task
from agentserver.protocols.jsonrpc import Results
from runs.models import Run, RunStatus
from runs.streams import following, results
from threads import access


def task_json(task: Task, user: User | None, history_length: int | None = None) -> Json:
    """A task's current state, with its reply and history once it has ended. It queries."""
    if not task.run.finished:
        return unfinished_json(task)
    if task.run.error:
        error = task.run.error
        return _task(task, "failed", f"{error['error']}: {error['message']}")
    if task.run.status == RunStatus.INTERRUPTED:
        return _task(task, "canceled")
    output = plain(results.output(task.run, user))
    history = _history(task, output)
    kept = len(history) if history_length is None else min(history_length, len(history))
    return {**_outcome(task, output), "history": history[len(history) - kept :]}


def unfinished_json(task: Task) -> Json:
    is_new = task.run.status == RunStatus.PENDING and task.run.pk == task.id
    return _task(task, "submitted" if is_new else "working")


async def wait_for_end(task: Task, user: User | None, history_length: int | None = None) -> Json:
    """Wait until the task's run ends, and return the task."""

    def read(progress: Run | None) -> Json:
        if not (run := Run.objects.defer("kwargs", "private").filter(pk=task.run.pk).first()):
            raise tasks.not_found(task.id)
        return task_json(replace(task, run=run), user, history_length)

    return await results.when_over(task.run.thread_id, task.run.pk, read)


async def updates(task: Task, events: following.Batches, user: User | None) -> Results:
    """Stream a task's status and reply.

    The reply grows token by token, and is then sent whole, so a gap in tokens loses nothing.
    """
    async with aclosing(events):
        yield unfinished_json(task)
        speaking = None
        async for batch in events:
            for event in batch:
                if event.name == b"metadata":
                    speaking = None
                    yield _status_update(task, {"state": "working"}, final=False)
                elif event.name == b"messages" and (token := _token(event.data)):
                    message_id, text = token
                    yield _artifact_update(task, _reply(task, text), append=speaking == message_id)
                    speaking = message_id
    for update in _closing(task, await wait_for_end(task, user, 0)):
        yield update


async def updates_at_rest(task: Task, current: Json) -> Results:
    """The stream of a task that has ended or waits for input: its state, and then the end."""
    for update in (current, *_closing(task, current)):
        yield update


def _closing(task: Task, ended: Json) -> list[Json]:
    whole = [_artifact_update(task, each, lastChunk=True) for each in ended.get("artifacts", [])]
    return [*whole, _status_update(task, ended["status"], final=True)]


def _outcome(task: Task, output: Any) -> Json:
    interrupts = output.get("__interrupt__", []) if isinstance(output, dict) else []
    if task.awaits_input(access.find(task.run.thread_id, discarded=True)):
        return _input_required(task, interrupts)
    if interrupts or task.run.metadata.get(tasks.CANCELED):
        return _task(task, "canceled")
    reply = conversation.last_reply(output)
    return {**_task(task, "completed"), "artifacts": [_reply(task, reply)] if reply else []}


def _input_required(task: Task, interrupts: list[Json]) -> Json:
    if not interrupts:
        return _task(task, "input-required", "Paused at a breakpoint. Any message continues.")
    parts = [{"kind": "data", "data": interrupt} for interrupt in interrupts]
    questions = [_text(each["value"]) for each in interrupts if isinstance(each["value"], str)]
    artifact = {"artifactId": f"{task.run.pk}-interrupts", "name": "interrupts", "parts": parts}
    asking = _task(task, "input-required")
    asking["status"]["message"] = _agent_message(task, [*questions, *parts])
    return {**asking, "artifacts": [artifact]}


def _task(task: Task, state: str, remark: str = "") -> Json:
    status: Json = {"state": state, "timestamp": task.run.updated_at}
    if remark:
        status["message"] = _agent_message(task, [_text(remark)])
    return {"kind": "task", "id": task.id, "contextId": task.run.thread_id, "status": status}


def _history(task: Task, output: Any) -> list[Json]:
    return [
        {
            "kind": "message",
            "messageId": _message_id(message) or f"{task.run.thread_id}-{index}",
            "contextId": task.run.thread_id,
            "role": role,
            "parts": [_text(text)],
        }
        for index, message in enumerate(conversation.messages_in(output))
        if (role := conversation.speaker(message)) and (text := conversation.text_of(message))
    ]


def _message_id(message: Json) -> str | None:
    return (message.get("response_metadata") or {}).get(requests.MESSAGE_ID) or message.get("id")


def _token(data: bytes) -> tuple[str, str] | None:
    message, _ = loads(data)
    text = conversation.speaker(message) == "agent" and conversation.text_of(message)
    return (message.get("id") or "", text) if text else None


def _agent_message(task: Task, parts: list[Json]) -> Json:
    message_id = f"{task.run.pk}-status"
    return {"kind": "message", "messageId": message_id, "role": "agent", "parts": parts, **task.ids}


def _reply(task: Task, text: str) -> Json:
    return {"artifactId": f"{task.id}-reply", "name": "reply", "parts": [_text(text)]}


def _text(text: str) -> Json:
    return {"kind": "text", "text": text}


def _status_update(task: Task, status: Json, *, final: bool) -> Json:
    return {"kind": "status-update", **task.ids, "status": status, "final": final}


def _artifact_update(task: Task, artifact: Json, **flags: bool) -> Json:
    given = {"append": False, "lastChunk": False, **flags}
    return {"kind": "artifact-update", **task.ids, "artifact": artifact, **given}
