"""Putting the rows that outlast an erasure under a pseudonym."""

import re
import secrets
from typing import Any
from urllib.parse import quote_plus

from django.db.models import (
    Case,
    Exists,
    F,
    Func,
    OuterRef,
    Q,
    QuerySet,
    TextField,
    UUIDField,
    Value,
    When,
)
from django.db.models.expressions import RawSQL
from django.db.models.functions import Cast, Concat

from agentserver import db
from agentserver.console import reading
from agentserver.console.models import Receipt, StaffAction
from agentserver.console.privacy.holdings import (
    NOT_USERS,
    Holdings,
    audit_rows_of,
    in_batches,
    subject_of,
    uuids,
)
from agentserver.console.search.matching import is_named
from agentserver.db import encryption
from assistants.models import Assistant
from runs.models import BY_ANOTHER, DEFAULT_GROUP, Pause, Run, Transition
from runs.queue.priority import LONGEST_GROUP
from runs.steps.models import UsageTotal
from runs.steps.writer import TOTAL_KEY
from threads.models import Thread


class _Scrambled(Func):
    """Another UUID for a UUID. Once the salt is forgotten, nobody can tell for which."""

    template = (
        "encode(substr(sha256(convert_to(concat(%(expressions)s), 'UTF8')), 1, 16), 'hex')::uuid"
    )
    output_field: Any = UUIDField()


def allow_changes() -> None:
    """Let this transaction change the columns of audit rows that may point to a person."""
    db.execute("SELECT set_config('agentserver.erasing', 'on', true)", {})


def apply(held: Holdings, pseudonym: str) -> None:
    """Rename the user everywhere. Call it in a transaction, once their content is deleted."""
    allow_changes()
    salt = secrets.token_hex(16)
    thread_id = _unless_in_use("thread_id", Thread.with_discarded.all(), salt)
    assistant_id = _unless_in_use("assistant_id", Assistant.objects.all(), salt)
    _rename_in_staff_actions(held, pseudonym, thread_id)
    held.acts.update(actor=pseudonym)
    by_them = Q(actor=held.identity) & ~Q(cause__in=NOT_USERS)
    held.transitions.update(
        user_id=pseudonym,
        actor=Case(
            When(by_them, then=Value(pseudonym)), default=F("actor"), output_field=TextField()
        ),
        thread_id=thread_id,
        assistant_id=assistant_id,
    )
    for batch in in_batches(uuids(held.own)):  # Runs that they did not start name these too.
        audit_rows_of(batch).update(thread_id=thread_id)
    cancelled = Transition.objects.filter(BY_ANOTHER, is_named("actor", pseudonym)).values("run_id")
    Run.objects.filter(pk__in=cancelled, cancelled_by=held.identity).update(cancelled_by=pseudonym)
    _rename_groups(held, pseudonym)
    held.usage.update(user_id=pseudonym, assistant_id=assistant_id)
    # The old key is a hash of the identity.
    UsageTotal.objects.filter(user_id=pseudonym).update(key=RawSQL(TOTAL_KEY, ()))


def _unless_in_use(column: str, rows: QuerySet, salt: str) -> Case:
    """A client may have made an id from the identity, so that of a deleted row is replaced."""
    is_kept = Q(Exists(rows.filter(pk=OuterRef(column)))) | Q(**{f"{column}__isnull": True})
    return Case(When(is_kept, then=F(column)), default=_Scrambled(Value(salt), column))


def _rename_in_staff_actions(held: Holdings, pseudonym: str, thread_id: Case) -> None:
    about_them = held.staff_actions
    about_them.filter(subject__startswith="Thread ").update(
        subject=Concat(Value("Thread "), Cast(thread_id, TextField()), output_field=TextField())
    )
    with encryption.without_keys():
        about_them.update(note="", thread_id=thread_id)
    about_them.filter(subject=subject_of(held.identity)).update(subject=subject_of(pseudonym))
    # An export's note lists its filters, as "User: ann. Cause: staff." or as a query string.
    plain, quoted = re.escape(held.identity), re.escape(quote_plus(held.identity))
    as_a_filter = re.compile(rf"(?<=: ){plain}(?=\.( |$))|(?<==){quoted}(?=&|$)")
    exports = StaffAction.objects.filter(action="export").annotate(stored=reading.RawJson("note"))
    for pk, stored in exports.values_list("pk", "stored"):
        note, changes = as_a_filter.subn(pseudonym, reading.decode_raw(stored))
        if changes:
            with encryption.under(None):  # Not the context of the last thread that was locked.
                StaffAction.objects.filter(pk=pk).update(note=note)


def _rename_groups(held: Holdings, pseudonym: str) -> None:
    """Rename the fairness groups that are named after the user, unless others are in them too."""
    name = held.identity[:LONGEST_GROUP]
    as_a_word = re.compile(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])")
    used = held.usage.values_list("fairness_group", flat=True).distinct()
    paused = Pause.objects.filter(kind=Pause.Kind.GROUP)
    for group in filter(as_a_word.search, {name, *used} - {DEFAULT_GROUP}):
        totals = UsageTotal.objects.filter(fairness_group=group)
        has_others = totals.exclude(user_id=held.identity).exists()
        if has_others and group != name:
            continue
        renamed = group.replace(name, pseudonym)
        totals.filter(user_id=held.identity).update(fairness_group=renamed)
        if has_others or Run.objects.filter(fairness_group=group, status="pending").exists():
            continue
        paused.filter(name=group).delete()
        if StaffAction.objects.filter(
            subject=f"Group {group}", action__in=("pause", "resume")
        ).update(subject=f"Group {renamed}"):
            # Their digests would confirm a guess at the group's name.
            Receipt.objects.filter(subject__endswith="/admin/queue/").delete()
