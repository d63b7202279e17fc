"""Deciding, from what was imported before, whether a row may be written."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum
from hashlib import blake2b
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import QuerySet

from agentserver.encoding import dumps
from agentserver.importing.models import Imported, Kind
from agentserver.importing.options import Options

_FIELDS = ("source", "version", "choices", "mark", "updated_at", "is_whole", "seen_at")


class Outcome(Enum):
    NEW = "new"
    UPDATED = "caught up"
    UNCHANGED = "unchanged"
    KEPT = "changed here"
    DELETED = "deleted here"
    FAILED = "not brought over"


class Verdict(NamedTuple):
    outcome: Outcome
    problems: Sequence[str] = ()
    """Why something that the source has is not here. Any makes the import fail."""

    @property
    def writes(self) -> bool:
        return self.outcome in (Outcome.NEW, Outcome.UPDATED)


def failed(reason: str) -> Verdict:
    return Verdict(Outcome.FAILED, [reason])


def digest(*values: Any) -> UUID:
    return UUID(bytes=blake2b(dumps(values), digest_size=16).digest())


@dataclass(frozen=True)
class Ledger:
    source: UUID
    began: datetime
    options: Options

    def entries(self, kind: Kind, row_ids: Iterable[UUID]) -> dict[UUID, Imported]:
        return {
            each.row_id: each for each in Imported.objects.filter(kind=kind, row_id__in=row_ids)
        }

    def entry(self, kind: Kind, row_id: UUID, version: Any, choices: Any) -> Imported:
        """An entry for a row as the source has it now. It has no mark until the row is written."""
        return Imported(
            kind=kind,
            row_id=row_id,
            source=self.source,
            version=digest(version),
            choices=digest(choices),
            is_whole=True,
            seen_at=self.began,
        )

    def decide(self, new: Imported, old: Imported | None, mark: UUID | None) -> Verdict:
        """What to do with a row. `mark` is that of our row now, or None if we have none."""
        if old is None:
            if mark is None:
                return Verdict(Outcome.NEW)
            return failed("One that was not imported has its id here, and was left as it is.")
        has_changed = old.version != new.version
        if mark is None:
            if self.options.restore_deleted:
                return Verdict(Outcome.NEW)
            if has_changed:
                return failed("It was deleted here, and has changed since. See --restore-deleted.")
            return Verdict(Outcome.DELETED)
        if mark != old.mark:
            if has_changed:
                return failed("It has changed both here and at the source. Ours was left as it is.")
            return Verdict(Outcome.KEPT)
        if has_changed or old.choices != new.choices or not old.is_whole:
            return Verdict(Outcome.UPDATED)
        return Verdict(Outcome.UNCHANGED)

    def record(self, entries: Sequence[Imported]) -> None:
        Imported.objects.bulk_create(
            entries, update_conflicts=True, unique_fields=["kind", "row_id"], update_fields=_FIELDS
        )

    def note_seen(self, kind: Kind, row_ids: Sequence[UUID]) -> None:
        self.unseen(kind).filter(row_id__in=row_ids).update(seen_at=self.began)

    def unseen(self, kind: Kind) -> QuerySet[Imported]:
        """What came from this source, and this import has not met."""
        return Imported.objects.filter(kind=kind, source=self.source, seen_at__lt=self.began)
