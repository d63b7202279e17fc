"""Refusing a run when its group already has as many pending as it may."""

from collections.abc import Iterable

from rest_framework.exceptions import Throttled

from agentserver import db
from runs.models import Run, RunStatus
from runs.queue import limits

_RETRY_SECONDS = 1
_LOCK = "SELECT pg_advisory_xact_lock(hashtextextended('backlog ' || %(group)s, 0))"


def check(groups: Iterable[str], *, exactly: bool = True) -> None:
    """Raise 429 if the runs that this transaction has added take a group past its limit.

    To count `exactly`, it locks the groups. The transaction must lock no thread after that.
    """
    for group in sorted(set(groups)):
        if not (most := limits.config().pending_in_group(group)):
            continue
        if exactly:
            db.execute(_LOCK, {"group": group})
        if Run.objects.filter(status=RunStatus.PENDING, fairness_group=group)[most:].exists():
            refusal = f"The group {group!r} may have at most {most} pending runs (max_pending)."
            raise Throttled(_RETRY_SECONDS, refusal)
