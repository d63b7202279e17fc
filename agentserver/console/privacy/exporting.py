"""A user's data as JSON Lines. docs/privacy.md describes the format."""

from collections import Counter
from collections.abc import Iterator
from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from langgraph.checkpoint.base import CheckpointTuple

from agentserver import __version__, db
from agentserver.api.errors import Conflict
from agentserver.console import display
from agentserver.console.models import StaffAction
from agentserver.console.privacy import memories
from agentserver.console.privacy.holdings import Holdings, in_batches, subject_of, uuids
from agentserver.db import encryption
from agentserver.encoding import Json, dumps, plain
from agentserver.graphs.secrets import is_hidden_from_staff, looks_secret, without_login
from agentserver.runtime import backends
from assistants.models import VERSIONED_FIELDS, AssistantVersion
from runs.feedback.models import Feedback
from runs.models import Run, Transition
from runs.steps.models import Failure, ModelCall, Step
from runs.steps.totals import MEASURES, SUBJECTS
from threads import values
from threads.models import Thread
from webhooks.models import Delivery

FORMAT = 1

Records = Iterator[tuple[str, Json]]

# Each kind names its fields, so that a new column is not given out before someone has chosen to.
_FIELDS = {
    "thread": "thread_id created_at updated_at status metadata config interrupts error",
    "run": "run_id thread_id assistant_id assistant_version graph_id status created_at started_at "
    "ended_at metadata config kwargs error",
    "step": "run_id attempt number parent kind name status error started_at ended_at tool_call_id",
    "model_call": "run_id attempt number model provider input_tokens output_tokens cached_tokens "
    "reasoning_tokens cost_usd",
    "failure": "run_id thread_id at kind node message",
    "feedback": "feedback_id run_id thread_id key score value comment correction metadata "
    "created_at updated_at",
    "webhook": "delivery_id run_id thread_id status created_at settled_at payload",
    "webhook_attempt": "delivery_id number ended_at status_code reply",
    "invocation": "invocation_id session_id thread_id run_id result created_at ended_at",
    "cron": "cron_id assistant_id thread_id schedule timezone end_time enabled payload metadata "
    "created_at updated_at",
    "assistant": f"assistant_id {' '.join(VERSIONED_FIELDS)} created_at updated_at",
    "assistant_version": f"assistant_id {' '.join(VERSIONED_FIELDS)} created_at",
    "store_item": "namespace key value created_at updated_at",
    "usage": " ".join(("day", *SUBJECTS, *MEASURES)),
    "audit": "at run_id thread_id assistant_id status cause attempt",
    "staff_action": "at action thread_id run_id note",
}
_SETTINGS = {"config", "context", "metadata"}
_TOO_COMMON_TO_HIDE = {"key", "keys", "token", "tokens"}
_LARGE_ROWS, _SMALL_ROWS = 20, 1000


@encryption.without_keys()
def record(identity: str, staff: str) -> None:
    """Enter an export under Staff actions."""
    StaffAction.objects.create(staff=staff, action="export user", subject=subject_of(identity))


def lines(held: Holdings) -> Iterator[bytes]:
    """The export. It holds no connection between two lines, so each may be made on any thread."""
    about = {"format": FORMAT, "identity": held.identity, "at": db.now(), "server": __version__}
    yield dumps({"type": "export", **about}) + b"\n"
    counts = Counter[str]()
    for kind, fields in _records(held):
        counts[kind] += 1
        yield dumps({"type": kind, **_without_secrets(plain(fields))}) + b"\n"
    yield dumps({"type": "end", "counts": counts}) + b"\n"


def _records(held: Holdings) -> Records:
    for thread_id in held.own:
        yield from _thread(thread_id)
    for thread_id in held.shared:
        yield "shared_thread", {"thread_id": thread_id}
    own = set(held.own)
    for run_ids in in_batches(sorted(row["run_id"] for row in held.run_ids)):
        yield from _of_runs(list(run_ids), own)
    yield from _each("invocation", held.invocations)
    yield from _each("cron", held.crons)
    yield from _each("assistant", held.assistants)
    versions = AssistantVersion.objects.filter(assistant__in=held.assistants)
    yield from _each("assistant_version", versions)
    yield from (_shown("store_item", item) for item in memories.items(held.identity))
    yield from _each("usage", held.usage, _SMALL_ROWS)
    for rows in (held.transitions, held.acts):
        for row in _paged(rows, _SMALL_ROWS):
            yield _shown("audit", row, by_this_user=row.actor == held.identity)
    yield from _each("staff_action", held.staff_actions, _SMALL_ROWS)


def _thread(thread_id: str) -> Records:
    for row in values.with_pages(Thread.with_discarded.filter(pk__in=uuids([thread_id]))):
        yield _shown("thread", row, values=values.whole(row))
    config: Any = {"configurable": {"thread_id": thread_id}}
    before, saver = None, backends.checkpointer()
    while page := list(saver.list(config, before=before, limit=_LARGE_ROWS)):
        oldest = min(page, key=lambda each: each.checkpoint["id"])
        if before and oldest.checkpoint["id"] >= before["configurable"]["checkpoint_id"]:
            raise Conflict("The checkpointer ignores `before`, so its history cannot be read.")
        yield from (("checkpoint", _checkpoint(each)) for each in page)
        before = oldest.config


def _checkpoint(stored: CheckpointTuple) -> Json:
    place, parent = stored.config["configurable"], stored.parent_config
    return {
        "thread_id": place["thread_id"],
        "checkpoint_ns": place.get("checkpoint_ns", ""),
        "checkpoint_id": stored.checkpoint["id"],
        "parent_checkpoint_id": parent["configurable"]["checkpoint_id"] if parent else None,
        "created_at": stored.checkpoint["ts"],
        "metadata": stored.metadata,
        "values": stored.checkpoint["channel_values"],
        "writes": [
            {"task_id": task_id, "channel": channel, "value": _named(channel, plain(value))}
            for task_id, channel, value in stored.pending_writes or ()
        ],
    }


def _of_runs(run_ids: list[UUID], own_threads: set[str]) -> Records:
    yield from _each("run", Run.objects.filter(pk__in=run_ids).defer("private"))
    threads = Transition.objects.filter(run_id__in=run_ids).values("thread_id")
    calls = ModelCall.objects.filter(thread_id__in=threads, run_id__in=run_ids)
    yield from _each("step", Step.objects.filter(run__in=run_ids), _SMALL_ROWS)
    yield from _each("model_call", calls, _SMALL_ROWS)
    yield from _each("failure", Failure.objects.filter(pk__in=run_ids))
    yield from _each("feedback", Feedback.objects.filter(run_id__in=run_ids))
    for row in _paged(Delivery.objects.filter(run_id__in=run_ids), _LARGE_ROWS):
        if row.payload and str(row.thread_id) not in own_threads:
            row.payload["values"] = None  # It has what others wrote.
        yield _shown("webhook", row, url=display.webhook_url(row.url))
        yield from _each("webhook_attempt", row.attempts.all(), _SMALL_ROWS)


def _each(kind: str, rows: QuerySet, size: int = _LARGE_ROWS) -> Records:
    return (_shown(kind, row) for row in _paged(rows, size))


def _paged(rows: QuerySet, size: int) -> Iterator[Any]:
    remaining = rows = rows.order_by("pk")
    while page := list(remaining[:size]):
        yield from page
        remaining = rows.filter(pk__gt=page[-1].pk)


def _shown(kind: str, row: Any, **more: Any) -> tuple[str, Json]:
    return kind, {name: getattr(row, name) for name in _FIELDS[kind].split()} | more


def _without_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _named(name, item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_secrets, value))
    if isinstance(value, str):
        return display.HIDDEN if looks_secret(value) else without_login(value)
    return value


def _named(name: str, value: Any) -> Any:
    """Settings are hidden as in the admin. In what the user wrote, only plain credentials are."""
    if name in _SETTINGS or "webhook" in name.lower():
        return display.redacted({name: value})[name]
    is_text = value and isinstance(value, str)
    if is_text and name.lower() not in _TOO_COMMON_TO_HIDE and is_hidden_from_staff(name):
        return display.HIDDEN
    return _without_secrets(value)
