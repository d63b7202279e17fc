"""The one way to start a run, for REST, crons, the other protocols and the admin alike."""

import time
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from datetime import timedelta
from types import EllipsisType
from uuid import UUID, uuid4

from django.conf import settings
from django.db import transaction
from django.db.models import Q

from agentserver import compat, db
from agentserver.api.errors import Conflict, Invalid, TooMany
from agentserver.auth.callers import Caller, User
from agentserver.encoding import Json
from agentserver.graphs import runconfig
from agentserver.runtime.calling_run import CallingRun
from assistants import operations as assistants
from assistants.models import Definition
from runs import idempotency, lifecycle, telemetry
from runs.audit import CRON_ACTOR, Reason
from runs.models import DEFAULT_GROUP, UNFINISHED, Admitted, Cause, Run, Strategy
from runs.options import RunOptions
from runs.queue import backlog, priority, waits
from runs.steps import budgets
from threads import access
from threads import operations as threads
from threads.models import Thread

EVENT_DRIVER = "event-protocol"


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
    parent: CallingRun | None = None
    """The run whose graph sent the request."""
    awaited: bool = False
    """Whoever sent the request will wait for the new run."""
    queued_like: Run | None = None
    """The run whose priority and group the new one takes, if not the parent."""
    tools: list[Json] | None = None
    """Tool definitions in place of those that the assistant has for production."""
    decided_on: Thread | None | EllipsisType = ...
    """The thread as it was when the options were chosen, or None if there was none.

    If it has changed since, admission raises `threads.access.ThreadChanged`.
    """


@dataclass(frozen=True)
class Authorized:
    """A run that the app's handlers have allowed, and that is not stored yet."""

    run: Run
    allowed: Q
    new_thread: Json | None
    """What the thread is created with, if it may be."""
    assistant_metadata: Json
    metadata: Json
    after_seconds: float
    origin: Origin
    reason: Reason
    waiter: waits.Waiter | None
    """The parent, if it will wait."""
    priority_settings: Json | None = None
    """For a thread that has none yet."""


def admit(
    caller: Caller, thread_id: UUID | None, options: RunOptions, origin: Origin | None = None
) -> Run:
    """Start a run. With no thread the run is stateless."""
    return commit(authorize(caller, thread_id, options, origin))


def admit_batch(caller: Caller, batch: Sequence[tuple[RunOptions, Origin]]) -> list[Run]:
    """Start all the runs or none."""
    runs = [authorize(caller, each.thread_id, each, origin) for each, origin in batch]
    # Threads are locked in one order, so that two batches cannot deadlock.
    in_lock_order = sorted(range(len(runs)), key=lambda at: str(batch[at][0].thread_id or ""))
    with transaction.atomic():
        admitted = {at: _store(runs[at]) for at in in_lock_order}
        if new := [each for at, each in enumerate(runs) if admitted[at] is each.run]:
            budgets.check(map(_group_of, new), new[0].run.created_at)
            backlog.check(map(_group_of, new))
    return [admitted[at] for at in range(len(runs))]


def authorize(
    caller: Caller, thread_id: UUID | None, options: RunOptions, origin: Origin | None = None
) -> Authorized:
    """The first half of `admit`, which runs user code and so must come before any transaction."""
    origin = origin or Origin()
    assistant = assistants.runnable(caller, options.assistant_id)
    run = Run(assistant_id=assistant.pk, thread_id=thread_id or uuid4(), user_id=caller.identity)
    definition: Definition = assistant
    if origin.assistant_version:
        definition = assistants.version_of(assistant, origin.assistant_version)
    _describe(run, definition, caller, options, origin)
    tools = assistant.registry_tools if origin.tools is None else origin.tools
    run.config["configurable"] |= runconfig.tool_values(tools)
    if thread_id is None and options.on_completion == "delete":
        # Long enough for a client that reconnects, or that repeats its request.
        repeats = settings.IDEMPOTENCY_TTL_SECONDS if origin.key else 0
        run.discard_after_seconds = max(settings.RESUMABLE_STREAM_TTL_SECONDS, repeats)
    allowed, metadata = _ask_handler(caller, run, thread_id, options)
    if thread_id and origin.reads:
        allowed &= access.allowed(caller, "read", thread_id)
    new_thread: Json | None = None
    if run.discard_after_seconds is not None:
        new_thread = {"metadata": metadata}
    elif thread_id is None or options.if_not_exists == "create":
        new_thread = _new_thread(caller, run.thread_id, metadata, chosen=thread_id is not None)
    parent = waits.caller(origin.parent)
    run.parent_run_id = parent.run.pk if parent else None
    priority.set_defaults(run, parent.run if parent else origin.queued_like)
    request = Authorized(
        *(run, allowed, new_thread, definition.metadata, metadata, options.after_seconds, origin),
        reason=_reason(caller, origin),
        waiter=parent if origin.awaited else None,
    )
    return _with_priority_settings(caller, thread_id, request)


@db.optimistic
def commit(request: Authorized) -> Run:
    """The second half of `admit`: lock the thread, apply the strategy and queue the run."""
    if (run := _store(request)) is not request.run:
        return run  # The request was a repeat.
    budgets.check([_group_of(request)], run.created_at)
    # Refusing a child would fail a parent that has already been let in.
    if not request.waiter:
        # A scheduler fires many crons in one transaction, in no order of groups.
        backlog.check([_group_of(request)], exactly=request.origin.cause != Cause.CRON)
    return run


def _group_of(request: Authorized) -> str:
    return request.run.fairness_group or DEFAULT_GROUP


def _store(request: Authorized) -> Run:
    run, origin = request.run, request.origin
    if origin.key and (earlier := idempotency.reserve(origin.key, run.pk)):
        if earlier.thread_id == run.thread_id and request.allowed:
            access.find(run.thread_id, request.allowed)  # The caller may have lost it since.
        if request.waiter:
            waits.join(request.waiter, earlier)
        return earlier
    created = request.new_thread is not None and threads.insert(
        run.thread_id, **request.new_thread, derived=origin.derived_thread
    )
    thread = access.lock(run.thread_id, None if created else request.allowed)
    seen = origin.decided_on
    if seen is not ... and (seen and seen.version) != (None if created else thread.version):
        raise access.ThreadChanged
    depth = 0
    if request.waiter and run.multitask_strategy == Strategy.ENQUEUE:
        depth = waits.begin(request.waiter, run, thread.running_run_id)
    elif request.waiter and request.waiter.run.thread_id != thread.pk:  # Or it replaces its waiter.
        depth = waits.begin(request.waiter, run, None)
    thread.priority_settings = thread.priority_settings or request.priority_settings
    if thread.priority_settings and priority.handler():
        priority.apply(run, thread.priority_settings)
    run.metadata = {
        **run.config.get("metadata", {}),
        **request.assistant_metadata,
        **thread.metadata,
        **request.metadata,
        **_names(run),
    }
    _note_questions(run, thread)
    _take_over_from_cron(run, thread)
    if thread.unfinished_runs:
        _apply_strategy(thread, run, request.reason.actor)
    run.created_at = run.updated_at = thread.now
    run.due_at = thread.now + timedelta(seconds=request.after_seconds)
    run.thread, run.admitted = thread, Admitted(time.monotonic(), thread.now)
    thread.metadata |= _names(run)
    lifecycle.enqueue(thread, run, request.reason, depth=depth)
    return run


def _describe(
    run: Run, assistant: Definition, caller: Caller, options: RunOptions, origin: Origin
) -> None:
    given, context = runconfig.mirrored(options.config, options.execution.context)
    if not options.execution.context:  # Then it is a copy of `configurable`, and follows its rule.
        context = runconfig.with_identity(context, caller.user)
    sent = given.get("configurable", {})
    run.graph_id, run.assistant_version = assistant.graph_id, assistant.version
    run.multitask_strategy, run.webhook = options.multitask_strategy, options.execution.webhook
    run.config = runconfig.merged(assistant.config, given)
    run.config["configurable"] = {
        **runconfig.with_identity(run.config["configurable"], caller.user),
        **{key: sent[key] for key in runconfig.REMOTE_RESUME_KEYS if key in sent},
        **origin.configurable,
        **_names(run),
    }
    context = runconfig.without_claims({**assistant.context, **context})
    run.kwargs = {**vars(options.execution), "context": context}
    private = {
        "user": caller.user and dict(caller.user),
        "configurable": origin.private_configurable,
        "driver": origin.driver or _requested_driver(sent),
        "request": telemetry.of_request(),
        "base_url": options.execution.feedback_keys and origin.base_url,
        "api_url": origin.api_url,
    }
    run.private = {name: value for name, value in private.items() if value}


def _requested_driver(configurable: Json) -> str | None:
    """The event protocol's driver, if the request's config asks for it. Any route may."""
    if not configurable.get("__event_streaming_v2"):
        return None
    if not compat.v3_events.available:
        raise Invalid(f"__event_streaming_v2: {compat.v3_events.refusal}")
    return EVENT_DRIVER


def _note_questions(run: Run, thread: Thread) -> None:
    """Record what the run's time alone will not tell its worker about the questions it answers."""
    run.private = {k: v for k, v in run.private.items() if k not in ("at_head", "several_waited")}
    named = run.options.checkpoint or {}
    # Ids rise with time, and the row learns of a run's checkpoints only when that run ends.
    head = thread.checkpoint_id or ""
    is_head = str(named.get("checkpoint_id") or head) >= head
    if named and is_head and not named.get("checkpoint_ns"):
        run.private["at_head"] = True
    if run.options.command and len(thread.asked or ()) > 1 and not thread.running_run_id:
        run.private["several_waited"] = True


def _take_over_from_cron(run: Run, thread: Thread) -> None:
    """Make an answer to a stateless cron's run stateless too. Its thread was kept only for that."""
    if not (thread.is_paused and "cron_id" in thread.metadata and run.options.input is None):
        return
    begun = thread.runs.filter(attempt__gt=0).only("thread", "config", "discard_after_seconds")
    last = begun.order_by("-created_at").first()
    if last and last.cron_id and last.discard_after_seconds is not None:
        run.discard_after_seconds = last.discard_after_seconds
        run.config["configurable"]["cron_id"] = last.cron_id


def _names(run: Run) -> Json:
    return {"graph_id": run.graph_id, "assistant_id": str(run.assistant_id)}


def _ask_handler(
    caller: Caller, run: Run, thread_id: UUID | None, options: RunOptions
) -> tuple[Q, Json]:
    """Ask the `create_run` handler. Gives the threads that it allows, and the run's metadata."""
    # Handlers may edit the kwargs and their config in place. The user's fields are not stored.
    of_user = {k: v for k, v in runconfig.user_values(caller.user).items() if k != "user_id"}
    from_headers = run.private.get("configurable", {})
    from_body = {k: v for k, v in run.config["configurable"].items() if k in from_headers}
    run.config["configurable"] |= {**runconfig.with_identity(from_headers, caller.user), **of_user}
    run.kwargs |= {"config": run.config, "temporary": run.discard_after_seconds is not None}
    value = {
        "run_id": run.pk,
        "thread_id": thread_id,
        "assistant_id": run.assistant_id,
        "status": run.status,
        "metadata": dict(options.metadata),
        "prevent_insert_if_inflight": run.multitask_strategy == Strategy.REJECT,
        "multitask_strategy": run.multitask_strategy,
        "if_not_exists": options.if_not_exists if thread_id else "create",
        "after_seconds": options.after_seconds,
        "kwargs": run.kwargs,
    }
    allowed = caller.authorize("threads", "create_run", value)
    edited = run.kwargs.pop("config", run.config)
    run.config = runconfig.without(edited, *of_user, *from_headers)
    run.config["configurable"] |= from_body
    if from_headers:
        kept = {k: v for k, v in edited["configurable"].items() if k in from_headers}
        run.private["configurable"] = kept
    run.kwargs.pop("temporary", None)
    return allowed, value.get("metadata") or {}


def _new_thread(caller: Caller, thread_id: UUID, run_metadata: Json, chosen: bool) -> Json | None:
    """Ask the handler about a thread that the caller would create, and that is kept."""
    if caller.rules and chosen and Thread.with_discarded.filter(pk=thread_id).exists():
        return None
    value: Json = {"metadata": dict(run_metadata), "if_exists": "do_nothing"}
    access.allowed(caller, "create", thread_id, value)
    return {"metadata": value["metadata"] or {}, "ttl": value.get("ttl"), "chosen": chosen}


def _with_priority_settings(
    caller: Caller, thread_id: UUID | None, request: Authorized
) -> Authorized:
    """Ask the project's handler, if the thread has no settings. It has no say over staff."""
    if caller.staff or not (assign := priority.handler()):
        return request
    run, known = request.run, Thread.objects.only("metadata", "priority_settings")
    thread = thread_id and known.filter(request.allowed, pk=thread_id).first()
    if thread.priority_settings if thread else request.new_thread is None:
        return request
    metadata = thread.metadata if thread else (request.new_thread or {})["metadata"]
    given = priority.ask(
        assign,
        caller.user or User({"identity": caller.identity}),
        thread_id=thread_id and str(thread_id),
        thread_metadata=deepcopy(metadata),
        assistant_id=str(run.assistant_id),
        graph_id=run.graph_id,
        assistant_metadata=deepcopy(request.assistant_metadata),
        run_metadata=deepcopy(request.metadata),
        cron_id=request.origin.configurable.get("cron_id"),
    )
    return replace(request, priority_settings=given)


def _reason(caller: Caller, origin: Origin) -> Reason:
    if origin.cause == Cause.CRON:
        return Reason(Cause.CRON, f"{CRON_ACTOR}{origin.configurable['cron_id']}")
    return Reason(origin.cause, caller.identity) if origin.cause else Reason.of(caller)


def _first_clicks(run: Run) -> list[UUID]:
    """The begun runs that gave the same answer. Interrupting one would strand its thread."""
    command = run.options.command or {}
    if run.multitask_strategy != Strategy.INTERRUPT or command.get("resume") is None:
        return []
    begun = Run.objects.filter(thread_id=run.thread_id, status__in=UNFINISHED, attempt__gt=0)
    return [each.pk for each in begun if each.options.command == command]


def _apply_strategy(thread: Thread, run: Run, actor: str) -> None:
    if run.multitask_strategy == Strategy.REJECT:
        raise Conflict("The thread has an unfinished run, and multitask_strategy is reject.")
    if run.multitask_strategy != Strategy.ENQUEUE:
        earlier = thread.runs.filter(status__in=UNFINISHED).exclude(pk__in=_first_clicks(run))
        reason = Reason(Cause.STRATEGY, actor, superseded_by=run.pk)
        ids = list(earlier.values_list("pk", flat=True))
        lifecycle.cancel(thread, ids, run.multitask_strategy, reason)
    elif thread.unfinished_runs - bool(thread.running_run_id) >= settings.MAX_PENDING_RUNS:
        raise TooMany(f"The thread already has {settings.MAX_PENDING_RUNS} pending runs.")
