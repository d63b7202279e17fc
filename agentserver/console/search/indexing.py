"""Keeping the index of words up to date. The scheduler does it, so that no run waits for it."""

import time
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from hashlib import blake2b
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models import OuterRef, Subquery
from django.db.models.functions import Coalesce

from agentserver import db
from agentserver.console.search import words
from agentserver.console.search.models import Progress
from agentserver.console.search.sources import Source
from agentserver.db import encryption
from agentserver.encoding import dumps

_NEVER = datetime.fromtimestamp(0, UTC)
_BATCH = 100
_TURN_SECONDS = 10
_LONGEST_HOLD_SECONDS = 30
_PROGRESS_STEP = timedelta(seconds=10)

# A subject that is being deleted is skipped. The lock that the others get holds up no change.
_LOCK = "SELECT {key} FROM {subjects} WHERE {key} = ANY(%(ids)s) FOR KEY SHARE SKIP LOCKED"
_DELETE = """
    DELETE FROM {passages}
    USING json_to_recordset(%(rows)s::json) AS gone (subject uuid, part bigint)
    WHERE subject_id = subject AND digest = part
"""
_PUT = """
    INSERT INTO {passages} (subject_id, digest, number, words, version)
    SELECT * FROM json_to_recordset(%(rows)s::json) AS given (
        subject uuid, digest bigint, number integer, words tsvector, version timestamptz
    )
    ON CONFLICT (subject_id, digest, number) DO UPDATE SET version = excluded.version
"""


def catch_up(source: Source) -> None:
    """Index the rows that have changed, newest first, for one turn."""
    progress, began = _progress(source), db.now()
    stale, deadline, is_complete = _stale(source, progress.complete_until), None, True
    remaining = stale
    while batch := dict(remaining[:_BATCH]):
        is_complete &= _index(source, batch)
        deadline = deadline or time.monotonic() + _TURN_SECONDS
        if len(batch) < _BATCH:
            break
        if time.monotonic() > deadline:
            return
        remaining = stale.filter(updated_at__lte=min(batch.values())).exclude(pk__in=batch)
    # A change bears the time of its lock, and may commit as late as that lock can be held.
    until = began - timedelta(seconds=2 * (settings.LEASE_SECONDS + _LONGEST_HOLD_SECONDS))
    before = progress.complete_until
    if is_complete and (before is None or until > before + _PROGRESS_STEP):
        _unchanged(source).filter(complete_until=before).update(complete_until=until)


@encryption.without_keys()
def index_now(source: Source, row_ids: list[UUID]) -> None:
    """Index rows that were written with a time in the past, which `catch_up` would not find."""
    while _progress(source) and (batch := dict(_stale(source, None).filter(pk__in=row_ids))):
        if _index(source, batch):
            return
        time.sleep(0.1)  # A scheduler is writing to the index.


@transaction.atomic
def start_afresh(source: Source) -> None:
    """Empty an index that may have words of what has since been encrypted."""
    Progress.objects.filter(table=source.table).update(complete_until=None)
    db.execute(f"TRUNCATE {source.table}", {})


def _progress(source: Source) -> Progress:
    """The table's progress. It starts afresh when encryption has been turned on or off."""
    wanted = {"with_state": not source.is_encrypted(), "complete_until": None}
    progress, _ = Progress.objects.get_or_create(wanted, table=source.table)
    if progress.with_state != wanted["with_state"]:
        with transaction.atomic():
            db.evaluate(db.IdleTransactionLimit(_LONGEST_HOLD_SECONDS))
            progress, _ = Progress.objects.update_or_create(wanted, table=source.table)
            db.execute(f"TRUNCATE {source.table}", {})
    return progress


def _unchanged(source: Source) -> Any:
    """The table's progress, unless a scheduler with another key setting has taken it over."""
    return Progress.objects.filter(table=source.table, with_state=not source.is_encrypted())


def _stale(source: Source, since: datetime | None) -> Any:
    """The id and version of each row that the index lacks or has an older version of."""
    indexed = source.passages.objects.filter(subject=OuterRef("pk"), digest=0).values("version")
    rows = source.rows.filter(updated_at__gte=since) if since else source.rows
    rows = rows.exclude(updated_at=Coalesce(Subquery(indexed), _NEVER))
    return rows.order_by("-updated_at").values_list("pk", "updated_at")


@encryption.without_keys()  # The index would give away the words of what is encrypted.
def _index(source: Source, versions: dict[UUID, datetime]) -> bool:
    """Write the passages that are new, and drop those that are gone. False if any was skipped."""
    stored = defaultdict(set)
    known = source.passages.objects.filter(subject__in=versions).exclude(digest=0)
    for subject, digest in known.values_list("subject", "digest"):
        stored[subject].add(digest)
    new: list[dict[str, Any]] = []
    gone: list[dict[str, Any]] = []
    for subject, texts in source.texts(list(versions)):
        wanted = {_digest(passage): passage for passage in words.passages(texts)}
        gone += [{"subject": subject, "part": each} for each in stored[subject] - wanted.keys()]
        new.append({"subject": subject, "digest": 0, "number": 0, "version": versions[subject]})
        new += [
            {"subject": subject, "digest": digest, "number": number, "words": vector}
            for digest in wanted.keys() - stored[subject]
            for number, vector in enumerate(words.vectors(wanted[digest]))
        ]
    return _write(source, list(versions), new, gone)


@transaction.atomic
def _write(source: Source, subjects: list[UUID], new: list[Any], gone: list[Any]) -> bool:
    limit = db.IdleTransactionLimit(_LONGEST_HOLD_SECONDS)
    if not _unchanged(source).annotate(limit=limit).select_for_update(skip_locked=True):
        return False
    meta = source.rows.model._meta
    names = {"passages": source.table, "subjects": meta.db_table, "key": meta.pk.column}
    held = {pk for (pk,) in db.execute(_LOCK.format(**names), {"ids": subjects})}
    for statement, rows in ((_DELETE, gone), (_PUT, new)):
        if rows := [row for row in rows if row["subject"] in held]:
            db.execute(statement.format(**names), {"rows": dumps(rows).decode()})
    return len(held) == len(subjects)


def _digest(texts: list[str]) -> int:
    return int.from_bytes(blake2b(dumps(texts), digest_size=8).digest(), signed=True) or 1
