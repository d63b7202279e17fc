"""The one way to start a run, for REST, crons, the other protocols and the admin alike."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from uuid import UUID, uuid4

from django.conf import settings
from django.db import transaction
from django.db.models import Q

from agentserver.core import compat, runconfig, self_wait
from agentserver.core.auth import Caller
from agentserver.core.changes import Changes, atomic_changes
from agentserver.core.encoding import Json
from agentserver.core.errors import Conflict, Invalid, TooMany
from assistants import operations as assistants
from assistants.models import Definition
from runs import idempotency, lifecycle, telemetry
from runs.audit import Reason
from runs.models import UNFINISHED, Admitted, Cause, Run, Strategy
from threads import access
from threads import operations as threads
from threads.models import Thread

EVENT_DRIVER = "event-protocol"

_KWARGS = (
    *("input", "command", "checkpoint", "stream_mode", "stream_resumable", "interrupt_before"),
    *("interrupt_after", "durability", "strict_resume", "webhook", "feedback_keys"),
    "langsmith_tracer",
)


@dataclass(frozen=True)
class Origin:
    """What the server, and not the request's body, says about a run."""

    key: idempotency.Key | None = None
    cause: str | None = None
    assistant_version: int | None = None
    configurable: Json = field(default_factory=dict)
    """Added to the config, which clients can read back."""
    private_configurable: Json = field(default_factory=dict)
    """Given to the graph alone: values from headers, say."""
    driver: str | None = None
    """The name of a `runs.execution.drivers.Driver`, for a protocol with needs of its own."""
    derived_thread: bool = False
    """The thread's id comes from `threads.derived`, not from the client."""
    base_url: str = ""
    """Where the client reached this server, for feedback URLs."""
    api_url: str = ""
    """The address at which this process listens. Unlike `base_url`, no client can choose it."""
    reads: bool = False
    """The answer will show the thread's state, so the caller must be allowed to read it."""
    awaited_by: str | None = None
    """The id of a run whose graph sent the request, and will wait for the new run."""
    tools: list[Json] | None = None
    """Tool definitions in place of those that the assistant has for production."""


def admit(
    caller: Caller, thread_id: UUID | None, options: Json, origin: Origin | None = None
) -> Run:
    """`options` is a validated `RunCreate`. With no thread the run is stateless."""
    origin = origin or Origin()
    assistant = assistants.runnable(caller, options["assistant_id"])
    run = Run(assistant_id=assistant.pk, thread_id=thread_id or uuid4(), user_id=caller.identity)
    definition: Definition = assistant
    if origin.assistant_version:
        definition = assistants.version_of(assistant, origin.assistant_version)
    _describe(run, definition, caller, options, origin)
    tools = assistant.registry_tools if origin.tools is None else origin.tools
    run.config["configurable"] |= runconfig.tool_values(tools)
    if thread_id is None and options["on_completion"] == "delete":
        # Long enough for a client that reconnects, or that repeats its request.
        repeats = settings.IDEMPOTENCY_TTL_SECONDS if origin.key else 0
        run.discard_after_seconds = max(settings.RESUMABLE_STREAM_TTL_SECONDS, repeats)
    allowed, metadata = _authorize(caller, run, thread_id, options)
    if thread_id and origin.reads:
        allowed &= access.allowed(caller, "read", thread_id)
    with atomic_changes() as changes:
        if origin.key and (earlier := idempotency.reserve(origin.key, run.pk)):
            if thread_id and allowed:
                access.find(thread_id, allowed)  # The caller may have lost the thread since.
            return earlier
        if thread_id is None:
            created = _create_stateless(caller, run, metadata)
        else:
            may_create = options["if_not_exists"] == "create"
            created = may_create and _create(caller, thread_id, metadata, origin.derived_thread)
        thread = access.lock(run.thread_id, None if created else allowed)
        queues = run.multitask_strategy == Strategy.ENQUEUE
        if queues and thread.running_run_id and origin.awaited_by == str(thread.running_run_id):
            raise self_wait.WaitsForItself
        inherited = {**run.config.get("metadata", {}), **definition.metadata, **thread.metadata}
        run.metadata = {**inherited, **metadata, **_names(run)}
        _join_queue(changes, thread, run, options, _reason(caller, origin))
    return run


@transaction.atomic
def admit_batch(caller: Caller, batch: Sequence[tuple[Json, Origin]]) -> list[Run]:
    """All or none. Threads are locked in one order, so that two batches cannot deadlock."""
    in_lock_order = sorted(enumerate(batch), key=lambda item: str(item[1][0].get("thread_id", "")))
    runs = {
        index: admit(caller, options.get("thread_id"), options, origin)
        for index, (options, origin) in in_lock_order
    }
    return [runs[index] for index in range(len(batch))]


def _describe(
    run: Run, assistant: Definition, caller: Caller, options: Json, origin: Origin
) -> None:
    given, context = runconfig.mirrored(options.get("config", {}), options.get("context"))
    if not options.get("context"):  # Then it is a copy of `configurable`, and follows its rule.
        context = runconfig.with_identity(context, caller.user)
    sent = given.get("configurable", {})
    run.graph_id, run.assistant_version = assistant.graph_id, assistant.version
    run.multitask_strategy, run.webhook = options["multitask_strategy"], options.get("webhook")
    run.config = runconfig.merged(assistant.config, given)
    run.config["configurable"] = {
        **runconfig.with_identity(run.config["configurable"], caller.user),
        **{key: sent[key] for key in runconfig.REMOTE_RESUME_KEYS if key in sent},
        **origin.configurable,
        **_names(run),
    }
    run.kwargs = {
        **{name: options.get(name) for name in _KWARGS},
        "context": runconfig.without_claims({**assistant.context, **context}),
        "subgraphs": options["stream_subgraphs"],
    }
    private = {
        "user": caller.user and dict(caller.user),
        "configurable": origin.private_configurable,
        "driver": origin.driver or _requested_driver(sent),
        "request": telemetry.of_request(),
        "base_url": options.get("feedback_keys") and origin.base_url,
        "api_url": origin.api_url,
    }
    run.private = {name: value for name, value in private.items() if value}


def _requested_driver(configurable: Json) -> str | None:
    """With this key, a run from any route streams on the event protocol as a command's run does."""
    if not configurable.get("__event_streaming_v2"):
        return None
    if not compat.v3_events.available:
        raise Invalid(f"__event_streaming_v2: {compat.v3_events.refusal}")
    return EVENT_DRIVER


def _names(run: Run) -> Json:
    return {"graph_id": run.graph_id, "assistant_id": str(run.assistant_id)}


def _authorize(caller: Caller, run: Run, thread_id: UUID | None, options: Json) -> tuple[Q, Json]:
    """Ask the `create_run` handler. Gives the threads that it allows, and the run's metadata."""
    # Handlers may edit the kwargs and their config in place. What is only lent is not stored.
    lent = {k: v for k, v in runconfig.user_values(caller.user).items() if k != "user_id"}
    from_headers = run.private.get("configurable", {})
    from_body = {k: v for k, v in run.config["configurable"].items() if k in from_headers}
    run.config["configurable"] |= {**runconfig.with_identity(from_headers, caller.user), **lent}
    run.kwargs |= {"config": run.config, "temporary": run.discard_after_seconds is not None}
    value = {
        "run_id": run.pk,
        "thread_id": thread_id,
        "assistant_id": run.assistant_id,
        "status": run.status,
        "metadata": dict(options.get("metadata", {})),
        "prevent_insert_if_inflight": run.multitask_strategy == Strategy.REJECT,
        "multitask_strategy": run.multitask_strategy,
        "if_not_exists": options["if_not_exists"] if thread_id else "create",
        "after_seconds": options["after_seconds"],
        "kwargs": run.kwargs,
    }
    allowed = caller.authorize("threads", "create_run", value)
    edited = run.kwargs.pop("config", run.config)
    run.config = runconfig.without(edited, *lent, *from_headers)
    run.config["configurable"] |= from_body
    if from_headers:
        kept = {k: v for k, v in edited["configurable"].items() if k in from_headers}
        run.private["configurable"] = kept
    run.kwargs.pop("temporary", None)
    return allowed, value.get("metadata") or {}


def _create(caller: Caller, thread_id: UUID, run_metadata: Json, derived: bool) -> bool:
    if caller.rules and Thread.with_discarded.filter(pk=thread_id).exists():
        return False
    value: Json = {"metadata": dict(run_metadata), "if_exists": "do_nothing"}
    access.allowed(caller, "create", thread_id, value)
    metadata = value["metadata"] or {}
    return threads.insert(thread_id, metadata, value.get("ttl"), chosen=True, derived=derived)


def _create_stateless(caller: Caller, run: Run, run_metadata: Json) -> bool:
    """A thread that is kept is one that the caller creates."""
    if caller.rules and run.discard_after_seconds is None:
        return _create(caller, run.thread_id, run_metadata, derived=False)
    return threads.insert(run.thread_id, run_metadata)


def _reason(caller: Caller, origin: Origin) -> Reason:
    return Reason(origin.cause, caller.identity) if origin.cause else Reason.of(caller)


def _join_queue(changes: Changes, thread: Thread, run: Run, options: Json, reason: Reason) -> None:
    if thread.unfinished_runs:
        _apply_strategy(changes, thread, run, reason.actor)
    run.created_at = run.updated_at = thread.now
    run.due_at = thread.now + timedelta(seconds=options["after_seconds"])
    run.thread, run.admitted = thread, Admitted(time.monotonic(), thread.now)
    if not thread.metadata.items() >= _names(run).items():
        changes.update(thread, metadata={**thread.metadata, **_names(run)})
    lifecycle.enqueue(changes, thread, run, reason)


def _apply_strategy(changes: Changes, thread: Thread, run: Run, actor: str) -> None:
    if run.multitask_strategy == Strategy.REJECT:
        raise Conflict("The thread has an unfinished run, and multitask_strategy is reject.")
    if run.multitask_strategy != Strategy.ENQUEUE:
        earlier = thread.runs.filter(status__in=UNFINISHED).values_list("pk", flat=True)
        reason = Reason(Cause.STRATEGY, actor, superseded_by=run.pk)
        lifecycle.cancel(changes, thread, list(earlier), run.multitask_strategy, reason)
    elif thread.unfinished_runs - bool(thread.running_run_id) >= settings.MAX_PENDING_RUNS:
        raise TooMany(f"The thread already has {settings.MAX_PENDING_RUNS} pending runs.")
