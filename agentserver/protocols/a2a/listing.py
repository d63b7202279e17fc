"""Listing an agent's tasks, the most recently changed first."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from datetime import datetime
from uuid import UUID

from django.db.models import Case, Exists, F, OuterRef, Q, QuerySet, TextField, Value, When
from django.db.models.fields.json import KT
from django.db.models.functions import Cast, Coalesce

from agentserver.api.errors import Forbidden, Invalid, NotFound
from agentserver.auth.callers import Caller
from agentserver.encoding import Json
from agentserver.protocols.a2a import reports, tasks
from agentserver.protocols.a2a.tasks import Task
from assistants.models import Assistant
from runs import operations
from runs.models import Run, RunStatus
from threads import search
from threads.models import ThreadStatus

_OWN_ID = Cast("pk", TextField())
_TASK_ID = Coalesce(
    KT(f"metadata__{tasks.RESUMES}"),
    KT(f"metadata__{tasks.ANSWERS_RUN}"),
    _OWN_ID,
    output_field=TextField(),
)


def page(caller: Caller, assistant: Assistant, given: Json) -> Json:
    """The result of `ListTasks` for validated `ListParams`."""
    found, size = _matching(caller, assistant, given), given["pageSize"]
    rest = found.filter(_after(given["pageToken"])) if "pageToken" in given else found
    runs = list(rest.defer("kwargs", "private").order_by("-updated_at", "-pk")[: size + 1])
    return {
        "tasks": [task for run in runs[:size] if (task := _shown(caller, run, given))],
        "nextPageToken": _token(runs[size - 1]) if len(runs) > size else "",
        "pageSize": size,
        "totalSize": found.count(),
    }


def _matching(caller: Caller, assistant: Assistant, given: Json) -> QuerySet[Run]:
    """The latest run of each task that matches, on the threads that the caller may search."""
    context = {"ids": [given["contextId"]]} if "contextId" in given else {}
    siblings = Run.objects.filter(thread=OuterRef("thread")).alias(task=_TASK_ID, own=_OWN_ID)
    later = siblings.filter(created_at__gt=OuterRef("created_at"))
    found = (
        Run.objects.filter(assistant_id=assistant.pk, thread__in=search.matching(caller, context))
        .annotate(task=_TASK_ID)
        .filter(Q(task=_OWN_ID) | Exists(siblings.filter(own=OuterRef("task"))))
        .exclude(Exists(later.filter(task=OuterRef("task"))))
    )
    if "statusTimestampAfter" in given:
        found = found.filter(updated_at__gte=given["statusTimestampAfter"])
    if state := given.get("status"):
        return found.alias(state=_state(later)).filter(state=state)
    return found


def _state(later: QuerySet[Run]) -> Case:
    """The state that `reports.task_json` gives, as far as the rows alone tell it."""
    paused = Q(
        thread__resting_status=ThreadStatus.INTERRUPTED, thread__checkpoint_id=F("checkpoint_id")
    )
    conditions = {
        "submitted": Q(status=RunStatus.PENDING, task=_OWN_ID),
        "working": Q(status__in=[RunStatus.PENDING, RunStatus.RUNNING]),
        "failed": Q(error__isnull=False),
        "canceled": Q(status=RunStatus.INTERRUPTED) | Q(metadata__contains={tasks.CANCELED: True}),
        "input-required": paused & Q(~Exists(later)),
    }
    cases = (When(condition, then=Value(state)) for state, condition in conditions.items())
    return Case(*cases, default=Value("completed"))


def _shown(caller: Caller, run: Run, given: Json) -> Json | None:
    """A task as it is listed, unless the caller may not read it or it is in another state."""
    with suppress(Forbidden, NotFound):
        task_id = UUID(run.task)  # type: ignore[attr-defined]
        operations.readable(caller, run.thread_id, task_id, result=True)
        task = reports.task_json(Task(task_id, run), caller.user, given.get("historyLength"))
        artifacts = task.pop("artifacts", [])
        if given.get("status") in (None, task["status"]["state"]):
            return {**task, "artifacts": artifacts} if given["includeArtifacts"] else task
    return None


def _token(last: Run) -> str:
    return urlsafe_b64encode(f"{last.updated_at.isoformat()} {last.pk}".encode()).decode()


def _after(token: str) -> Q:
    try:
        written, run_id = urlsafe_b64decode(token).decode().split()
        moment, last = datetime.fromisoformat(written), UUID(run_id)
    except ValueError:
        raise Invalid("pageToken: Must be the nextPageToken of an earlier page.") from None
    return Q(updated_at__lt=moment) | Q(updated_at=moment, pk__lt=last)
