"""Erasing a user: first the content, in many transactions, and then the name, in one.

Until that last one commits, the audit trail still leads from the identity to all that is left. So
an erasure that was cut short is finished by starting it again.
"""

from contextlib import suppress
from dataclasses import dataclass

from django.db import transaction

from agentserver import redis
from agentserver.api.errors import Conflict
from agentserver.console.models import StaffAction
from agentserver.console.privacy import memories, pseudonyms, removing
from agentserver.console.privacy.holdings import Holdings, subject_of, uuids
from agentserver.db import encryption
from runs import erased

BEGUN, DONE = "begin erasure", "erase user"
CONTEXT_STAYS = (
    "An encryption context holds the identity. It stays, since other rows may need its key."
)

_MOST_ROUNDS = 3
_MOST_LISTED = 100


class _StillActive(Conflict):
    default_detail = (
        "The user keeps starting runs. Take away their access, and then erase them again."
    )


@dataclass
class Preview:
    """What an erasure would do. The counts are by the names that people see, and none is zero."""

    removed: dict[str, int]
    renamed: dict[str, int]
    shared: list[str]
    passed_over: list[str]
    names_a_context: bool

    @classmethod
    def of(cls, held: Holdings) -> "Preview":
        removed, renamed = (
            {kind: count for kind, count in counts.items() if count}
            for counts in (held.to_remove(), held.to_rename())
        )
        return cls(
            removed, renamed, held.shared, memories.passed_over(held.identity), held.names_a_context
        )

    @property
    def is_empty(self) -> bool:
        return not (self.removed or self.renamed or self.shared)


def begin(preview: Preview, staff: str) -> str:
    """Record that an erasure starts, and give its pseudonym. It refuses while Redis is down."""
    try:
        redis.try_a_write()
    except redis.REDIS_FAULTS as error:
        raise Conflict(f"Redis holds events of runs, and takes no writes: {error}") from None
    pseudonym = erased.new_pseudonym()
    subject, note = subject_of(pseudonym), f"To be removed: {_listed(preview.removed)}."
    _record(staff, BEGUN, subject, note)
    return pseudonym


@encryption.hiding_the_unreadable()  # The user's key may have been destroyed already.
def carry_out(
    identity: str, pseudonym: str, preview: Preview, staff: str, *, shared_too: bool
) -> str:
    """Erase the user, and give the summary that is recorded. Call it outside any transaction."""
    summary = _summary(preview, shared_too)
    for _ in range(_MOST_ROUNDS):
        removing.remove(held := Holdings(identity), staff, shared_too=shared_too)
        with suppress(_StillActive), transaction.atomic():
            pseudonyms.apply(held, pseudonym)
            if held.runs.exists() or held.crons.exists():
                raise _StillActive  # One came meanwhile, and its audit rows must lead to it.
            # From here on no run of theirs can write to the store. See runs.erased.
            memories.delete_built_in(identity)
            subject = subject_of(pseudonym)
            _record(staff, DONE, subject, summary)
            return summary
    raise _StillActive


@encryption.without_keys()  # The note has only counts and ids, and belongs to no tenant.
def _record(staff: str, action: str, subject: str, note: str) -> None:
    StaffAction.objects.create(staff=staff, action=action, subject=subject, note=note)


def _summary(preview: Preview, shared_too: bool) -> str:
    """It names no namespace, since those hold the identity."""
    parts = [f"Removed: {_listed(preview.removed)}.", f"Renamed: {_listed(preview.renamed)}."]
    if shared := preview.shared:
        ids = ", ".join(map(str, uuids(shared)[:_MOST_LISTED]))
        kept = f"Shared threads that keep what the user wrote: {len(shared)} ({ids})."
        parts.append(f"Shared threads removed: {len(shared)}." if shared_too else kept)
    if preview.passed_over:
        parts.append("Store namespaces outside the rule seem to name the user, and were kept.")
    if preview.names_a_context:
        parts.append(CONTEXT_STAYS)
    return " ".join(parts)


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{kind.lower()} ({count:,})" for kind, count in counts.items()) or "nothing"
