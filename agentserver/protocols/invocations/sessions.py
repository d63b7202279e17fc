"""Accepting a turn into its session, or recording why it was refused."""

from dataclasses import dataclass
from uuid import UUID

from django.db import IntegrityError, transaction

from agentserver.api.errors import Conflict, NotFound
from agentserver.auth.callers import Caller
from agentserver.encoding import Json
from agentserver.graphs import runconfig
from agentserver.protocols.invocations import driver, records, results
from agentserver.protocols.invocations.models import Invocation
from runs import admission
from runs.models import Run, RunStatus, Strategy
from runs.serializers import run_options
from threads import access
from threads.models import Thread

_MOST_WAITING = 9


@dataclass(frozen=True)
class Turn:
    """One request to a session, as parsed by the host's hooks."""

    assistant_id: str
    thread_id: UUID
    input: Json
    """As nodes see it in `invocation_context.input`."""
    config: Json
    previous_invocation_id: str | None
    steers: bool


@access.retry_if_changed
def begin(caller: Caller, turn: Turn) -> tuple[Invocation, Run | None]:
    """Record a turn and admit its run. A refused turn has no run, and its result says why."""
    try:
        return _begin(caller, turn, access.peek(turn.thread_id))
    except IntegrityError:
        raise Conflict(f"Invocation {turn.input['invocation_id']} already exists.") from None
    except NotFound as error:
        if str(turn.thread_id) in str(error):
            raise NotFound(f"Session {turn.input['session_id']} not found.") from None
        raise


def _begin(caller: Caller, turn: Turn, thread: Thread | None) -> tuple[Invocation, Run | None]:
    waiting = _waiting(thread) if thread and thread.unfinished_runs and turn.steers else []
    if thread and (refusal := _refusal(turn, thread, waiting)):
        access.readable(caller, thread.pk)
        with transaction.atomic():
            if not (locked := access.try_lock(thread.pk)) or locked.version != thread.version:
                raise access.ThreadChanged
            return _record(turn, result=refusal, created_at=locked.now, ended_at=locked.now), None
    request = _authorized(caller, turn, thread, waiting)
    with transaction.atomic():
        run = admission.commit(request)
        return _record(turn, run_id=run.pk, created_at=run.created_at), run


def _waiting(thread: Thread) -> list[object]:
    """The messages of turns that will be superseded before they begin."""
    queued = thread.runs.filter(status=RunStatus.PENDING, attempt=0).only("kwargs", "private")
    inputs = [run.options.input for run in queued if run.private.get("driver") == driver.NAME]
    return [text for each in inputs for text in (*each["waiting"], each["turn"]["message"])]


def _refusal(turn: Turn, thread: Thread, waiting: list[object]) -> Json | None:
    expected = turn.previous_invocation_id
    if expected and (latest := _latest_accepted(thread)) and latest != expected:
        problem = "previous_invocation_id is not the session's latest invocation."
        return results.failed("conversation_precondition_failed", problem)
    if thread.unfinished_runs and not turn.steers:
        return results.failed("conversation_locked", "The session has a turn in progress.")
    if len(waiting) >= _MOST_WAITING:
        return results.failed("steering_queue_full", f"{_MOST_WAITING} turns are already waiting.")
    return None


def _latest_accepted(thread: Thread) -> str | None:
    accepted = Invocation.objects.filter(thread_id=thread.pk, run_id__isnull=False)
    return accepted.order_by("-created_at").values_list("invocation_id", flat=True).first()


def _authorized(
    caller: Caller, turn: Turn, thread: Thread | None, waiting: list[object]
) -> admission.Authorized:
    config = dict(turn.config)
    # A hook's values often come from headers, so they are kept from whoever can read the run.
    private = runconfig.own_values(config.pop("configurable", {}))
    options = {
        "assistant_id": turn.assistant_id,
        "input": {
            "turn": turn.input,
            "waiting": waiting,
            "first": thread is None,
            "steered": bool(thread and thread.unfinished_runs),
        },
        "config": config,
        "metadata": {"agent_session_id": turn.input["session_id"]},
        "multitask_strategy": Strategy.INTERRUPT if turn.steers else Strategy.REJECT,
        "if_not_exists": "reject" if thread else "create",
        "durability": "sync",
    }
    origin = admission.Origin(
        private_configurable=private, driver=driver.NAME, derived_thread=True, decided_on=thread
    )
    return admission.authorize(caller, turn.thread_id, run_options(options), origin)


def _record(turn: Turn, **fields: object) -> Invocation:
    names = {name: turn.input[name] for name in ("invocation_id", "session_id", "user_id")}
    key = records.key(names["user_id"], names["invocation_id"])
    return Invocation.objects.create(key=key, thread_id=turn.thread_id, **names, **fields)
