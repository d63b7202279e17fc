"""`Idempotency-Key`: a repeated request gets the run that the first one made."""

import hashlib
from dataclasses import dataclass
from datetime import timedelta
from typing import Any
from uuid import UUID

import orjson
from django.conf import settings
from django.db.models.functions import Now

from agentserver.api.errors import Conflict, Invalid
from agentserver.db import encryption
from agentserver.encoding import dumps, plain
from runs.models import IdempotencyKey, Run

_LONGEST_KEY = 255


@dataclass(frozen=True)
class Key:
    digest: str
    fingerprint: str

    @classmethod
    def of(cls, user: str, key: str | None, request: Any) -> "Key | None":
        """The key that a header names. `request` is all that must be the same in a repeat."""
        if key is None:
            return None
        if not 0 < len(key) <= _LONGEST_KEY:
            raise Invalid(f"Idempotency-Key: Must have 1 to {_LONGEST_KEY} characters.")
        canonical = orjson.dumps(plain(request), option=orjson.OPT_SORT_KEYS)
        return cls(_digest(dumps([user, key])), encryption.digest(canonical))

    def part(self, index: int) -> "Key":
        """The key for one run of a batch.

        The first has the key itself, so that any other use of it conflicts.
        """
        return Key(f"{self.digest}/{index}", self.fingerprint) if index else self


def reserve(key: Key, run_id: UUID) -> Run | None:
    """Give the earlier run, or else tie the key to `run_id` if the transaction commits."""
    IdempotencyKey.objects.filter(pk=key.digest, expires_at__lt=Now()).delete()
    expires_at = Now() + timedelta(seconds=settings.IDEMPOTENCY_TTL_SECONDS)
    # Creating it waits for a concurrent request with the same key to commit or fail.
    earlier, is_first = IdempotencyKey.objects.get_or_create(
        {"fingerprint": key.fingerprint, "run_id": run_id, "expires_at": expires_at}, pk=key.digest
    )
    if is_first:
        return None
    if earlier.fingerprint != key.fingerprint:
        raise Conflict("This Idempotency-Key was used for a different request.")
    # In one snapshot, or a stream could begin after events of a run that started in between.
    with_thread = Run.objects.select_related("thread").defer("thread__values")
    if not (run := with_thread.filter(pk=earlier.run_id).first()):
        raise Conflict(f"This Idempotency-Key made run {earlier.run_id}, which has been deleted.")
    return run


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
