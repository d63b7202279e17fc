"""Finding what the server holds for one identity, for the preview, the export and the erasure."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeVar
from uuid import UUID

from django.db.models import Q, QuerySet

from agentserver import project
from agentserver.api.errors import Invalid
from agentserver.console.models import StaffAction
from agentserver.console.privacy import memories, owners
from agentserver.console.search.matching import is_named
from agentserver.db import encryption
from agentserver.db.encryption.models import DataKey
from agentserver.db.keys import ShortId
from agentserver.encoding import dumps, storable
from agentserver.protocols.invocations.models import Invocation
from assistants.models import Assistant
from assistants.operations import default_id
from crons.models import Cron
from runs import erased
from runs.feedback.models import Feedback
from runs.models import BY_ANOTHER, UNFINISHED, Cause, IdempotencyKey, Run, RunStatus, Transition
from runs.steps.models import Failure, Step, UsageTotal
from threads.checkpoints.models import Checkpoint, PendingDeletion
from threads.models import Thread
from webhooks.models import Delivery

T = TypeVar("T")

NOT_USERS = (Cause.STAFF, Cause.CRON, Cause.PARENT, Cause.LIMIT)
"""The causes whose actor is no user, though it may have a user's name."""

_AT_ONCE = 200


def in_batches(ids: Sequence[T]) -> Iterator[Sequence[T]]:
    return (ids[start : start + _AT_ONCE] for start in range(0, len(ids), _AT_ONCE))


def uuids(thread_ids: Sequence[str]) -> list[UUID]:
    """Those of the ids that a thread's row can have. A node may keep checkpoints under any text."""
    found = []
    for text in thread_ids:
        with suppress(ValueError):
            if str(parsed := UUID(text)) == text:
                found.append(parsed)
    return found


def audit_rows_of(thread_ids: Sequence[UUID]) -> QuerySet[Transition]:
    """The audit rows of these threads, found through the index on the ends of ids."""
    return Transition.objects.alias(short=ShortId("thread_id")).filter(
        short__in=[str(each)[-8:] for each in thread_ids], thread_id__in=thread_ids
    )


def subject_of(identity: str) -> str:
    """How a staff action names a user."""
    return f"User {identity}"


class Holdings:
    """One user's data. The ids of threads are read once, and the rows at each use."""

    def __init__(self, identity: str) -> None:
        if not identity:
            raise Invalid("The identity is empty. Requests without a user cannot be told apart.")
        if storable(identity) != identity:
            raise Invalid("The identity holds a NUL, or bytes that are not UTF-8.")
        if erased.is_pseudonym(identity):
            raise Invalid("That is the pseudonym of a user who has been erased.")
        self.identity = identity
        self.own: list[str] = []
        """The threads that are theirs alone, and deleted ones that may have left something."""
        self.shared: list[str] = []
        """The threads that they wrote to or own, and that are somebody else's too."""
        self.shared_and_deleted: list[str] = []
        self._runs_with_no_user: list[UUID] = []
        for batch in in_batches(self._candidates()):
            self._sort(batch)
        for batch in in_batches(self.own):  # As all are, in a project without auth handlers.
            found = Run.objects.filter(thread__in=uuids(batch), user_id="")
            self._runs_with_no_user += found.values_list("pk", flat=True)

    @property
    def transitions(self) -> QuerySet[Transition]:
        return Transition.objects.filter(self._is_them("user_id"))

    @property
    def acts(self) -> QuerySet[Transition]:
        """The audit rows of what they did to the runs of others."""
        found = Transition.objects.filter(BY_ANOTHER, self._is_them("actor"))
        return found.exclude(cause__in=NOT_USERS)

    @property
    def invocations(self) -> QuerySet[Invocation]:
        return Invocation.objects.filter(user_id=self.identity)

    @property
    def run_ids(self) -> QuerySet:
        """A subquery for their runs, deleted ones included, and nobody's on their threads."""
        return self.transitions.values("run_id").union(
            Run.objects.filter(self._is_them("user_id")).values("run_id"),
            self.invocations.exclude(run_id=None).values("run_id"),
            Run.objects.filter(pk__in=self._runs_with_no_user).values("run_id"),
        )

    @property
    def runs(self) -> QuerySet[Run]:
        return Run.objects.filter(pk__in=self.run_ids)

    @property
    def usage(self) -> QuerySet[UsageTotal]:
        return UsageTotal.objects.filter(user_id=self.identity)

    @property
    def crons(self) -> QuerySet[Cron]:
        return Cron.objects.filter(Q(user_id=self.identity) | Q(pk__in=self._owned(Cron)))

    @property
    def assistants(self) -> QuerySet[Assistant]:
        defaults = [default_id(graph_id) for graph_id in project.current().graphs]
        return Assistant.objects.filter(pk__in=self._owned(Assistant)).exclude(pk__in=defaults)

    @property
    def staff_actions(self) -> QuerySet[StaffAction]:
        """What staff did to their runs and their own threads, and exports of their data."""
        return StaffAction.objects.filter(
            Q(run_id__in=self.run_ids)
            | Q(thread_id__in=self._own_threads_that_staff_touched)
            | Q(subject=subject_of(self.identity))
        )

    @property
    def names_a_context(self) -> bool:
        """Whether a data key's context has their identity. The key stays, as others may need it."""
        return DataKey.objects.filter(
            context__contains=f":{dumps(self.identity).decode()}"
        ).exists()

    def to_remove(self) -> dict[str, int]:
        """How many of each kind an erasure would remove, by the name that people see."""
        threads = checkpoints = others_runs = 0
        assistant_ids = list(self.assistants.values_list("pk", flat=True))
        crons = {*self.crons.values_list("pk"), *_pks(Cron, assistant__in=assistant_ids)}
        for batch in in_batches(self.own):
            ids = uuids(batch)
            threads += Thread.with_discarded.filter(pk__in=ids).count()
            checkpoints += Checkpoint.objects.filter(thread_id__in=batch).count()
            others_runs += Run.objects.filter(thread__in=ids).exclude(pk__in=self.run_ids).count()
            crons |= _pks(Cron, thread__in=ids)
        of_runs = Q(run_id__in=self.run_ids)
        return {
            "Threads": threads,
            "Checkpoints in this database": checkpoints,
            "Runs": self.runs.count(),
            "Runs that are unfinished": self.runs.filter(status__in=UNFINISHED).count(),
            "Runs of others on their threads": others_runs,
            "Steps": Step.objects.filter(of_runs).count(),
            "Failures": Failure.objects.filter(of_runs).count(),
            "Invocations": self.invocations.count(),
            "Crons": len(crons),
            "Assistants": len(assistant_ids),
            "Webhooks": Delivery.objects.filter(of_runs).count(),
            "Feedback": Feedback.objects.filter(of_runs).count(),
            "Idempotency records": IdempotencyKey.objects.filter(of_runs).count(),
            "Store items": memories.count(self.identity),
        }

    def to_rename(self) -> dict[str, int]:
        """How many of each kind an erasure would keep under a pseudonym."""
        return {
            "Audit rows": self.transitions.count() + self.acts.count(),
            "Usage totals": self.usage.count(),
            "Staff actions": self.staff_actions.count(),
        }

    @cached_property
    def _own_threads_that_staff_touched(self) -> list[UUID]:
        touched = StaffAction.objects.exclude(thread_id=None).values_list("thread_id", flat=True)
        return sorted(set(uuids(self.own)).intersection(touched.distinct()))

    def _is_them(self, column: str) -> Q:
        """An exact match. The part that ignores letter case is for the index."""
        return is_named(column, self.identity) & Q(**{column: self.identity})

    def _owned(self, model: Any) -> list[UUID]:
        named = owners.naming(model.objects.all(), self.identity)
        return [pk for pk, names in named.items() if len(names) == 1]

    def _candidates(self) -> list[str]:
        written = Checkpoint.objects.filter(run_id__in=self.run_ids)  # This finds copies too.
        found = set(map(str, owners.naming(Thread.with_discarded.all(), self.identity)))
        for rows in (written, self.runs, self.transitions, self.invocations):
            found.update(map(str, rows.values_list("thread_id", flat=True).distinct()))
        return sorted(found)

    @encryption.hiding_the_unreadable()
    def _sort(self, batch: Sequence[str]) -> None:
        ids, just_them = uuids(batch), {self.identity}
        rows = Thread.with_discarded.filter(pk__in=ids).only("metadata", "created_at")
        threads = {str(row.pk): row for row in rows}
        writers = _writers(batch, threads)
        in_sessions = self.invocations.filter(thread_id__in=ids).values_list("thread_id", flat=True)
        sessions = set(map(str, in_sessions.distinct()))
        stored = Checkpoint.objects.filter(thread_id__in=batch)
        stored = stored.exclude(thread_id__in=PendingDeletion.objects.values("pk"))
        alive = {*threads, *stored.values_list("thread_id", flat=True).distinct()}
        for each in batch:
            named = owners.named_in(threads[each].metadata) if each in threads else set()
            if each in sessions or (named or writers[each]) == just_them:
                self.own.append(each)
            elif self.identity in named | writers[each]:
                (self.shared if each in alive else self.shared_and_deleted).append(each)


def _pks(model: Any, **condition: Any) -> set[tuple[UUID]]:
    return set(model.objects.filter(**condition).values_list("pk"))


def _writers(batch: Sequence[str], threads: dict[str, Thread]) -> dict[str, set[str]]:
    """For each thread, the users who started a run on it, or on the one that it is a copy of."""
    ids = uuids(batch)
    queued = Transition.objects.filter(status=RunStatus.PENDING)
    pairs = set(Run.objects.filter(thread__in=ids).values_list("thread_id", "user_id").distinct())
    audited = audit_rows_of(ids).filter(status=RunStatus.PENDING)
    for thread_id, user, at in audited.values_list("thread_id", "user_id", "at"):
        # An earlier thread may have had the same id.
        if not (thread := threads.get(str(thread_id))) or at >= thread.created_at:
            pairs.add((thread_id, user))
    written = Checkpoint.objects.filter(thread_id__in=batch)
    user_of = dict(
        queued.filter(run_id__in=written.values("run_id")).values_list("run_id", "user_id")
    )
    by_run = written.values_list("thread_id", "run_id").distinct()
    found = defaultdict(set)
    for place, user in (*pairs, *((at, user_of.get(run_id, "")) for at, run_id in by_run)):
        if user and not erased.is_pseudonym(user):
            found[str(place)].add(user)
    return found
