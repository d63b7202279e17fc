"""`Idempotency-Key`: a repeated request gets the run that the first one made."""

import hashlib
from dataclasses import dataclass
from typing import Any
from uuid import UUID

import orjson
from django.conf import settings

from agentserver.core import db, encryption
from agentserver.core.encoding import dumps, plain
from agentserver.core.errors import Conflict, Invalid
from runs.models import IdempotencyKey, Run

_LONGEST_KEY = 255

# Waits for a concurrent request with the same key to commit or fail.
_RESERVE = """
    INSERT INTO runs_idempotencykey AS held (digest, fingerprint, run_id, expires_at)
    VALUES (%(digest)s, %(fingerprint)s, %(run)s, now() + make_interval(secs => %(lifetime)s))
    ON CONFLICT (digest) DO UPDATE
    SET fingerprint = excluded.fingerprint, run_id = excluded.run_id,
        expires_at = excluded.expires_at
    WHERE held.expires_at < now()
    RETURNING true
"""


@dataclass(frozen=True)
class Key:
    digest: str
    fingerprint: str

    @classmethod
    def of(cls, user: str, key: str | None, request: Any) -> "Key | None":
        """`request` is all that must be the same in a repeat."""
        if key is None:
            return None
        if not 0 < len(key) <= _LONGEST_KEY:
            raise Invalid(f"Idempotency-Key: Must have 1 to {_LONGEST_KEY} characters.")
        canonical = orjson.dumps(plain(request), option=orjson.OPT_SORT_KEYS)
        return cls(_digest(dumps([user, key])), encryption.digest(canonical))

    def part(self, index: int) -> "Key":
        """For a batch. The first part has the key itself, so that any other use of it conflicts."""
        return Key(f"{self.digest}/{index}", self.fingerprint) if index else self


def reserve(key: Key, run_id: UUID) -> Run | None:
    """Give the earlier run, or else tie the key to `run_id` if the transaction commits."""
    lifetime = settings.IDEMPOTENCY_TTL_SECONDS
    if db.execute(_RESERVE, {**vars(key), "run": run_id, "lifetime": lifetime}):
        return None
    earlier = IdempotencyKey.objects.get(pk=key.digest)
    if earlier.fingerprint != key.fingerprint:
        raise Conflict("This Idempotency-Key was used for a different request.")
    # In one snapshot, or a stream could begin after events of a run that started in between.
    with_thread = Run.objects.select_related("thread").defer("thread__values")
    if not (run := with_thread.filter(pk=earlier.run_id).first()):
        raise Conflict(f"This Idempotency-Key made run {earlier.run_id}, which has been deleted.")
    return run


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
