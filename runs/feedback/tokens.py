"""Pre-signed URLs. A token is signed, not stored, and names one key of one run."""

import logging
import re
from datetime import timedelta
from typing import NamedTuple
from uuid import UUID

from django.conf import settings
from django.core import signing

from agentserver.api.errors import Forbidden
from runs.models import Run

PATH = "feedback/tokens/"

_SALT = "feedback"
_IN_A_PATH = re.compile(f"(?<=/{PATH}).*")


class Subject(NamedTuple):
    """What a token gives feedback on."""

    run_id: UUID
    thread_id: UUID | None
    key: str


def urls(run: Run) -> dict[str, str]:
    """A signed URL for each of the run's feedback keys, as sent in its `feedback` event."""
    base = settings.PUBLIC_URL or run.private.get("base_url", "")
    thread = run.thread_id.hex if run.discard_after_seconds is None else None
    return {
        key: f"{base}/{PATH}{signing.dumps([run.pk.hex, thread, key], salt=_SALT)}"
        for key in run.options.feedback_keys or ()
    }


def subject_of(token: str) -> Subject:
    """Verify a token, and return what it gives feedback on."""
    try:
        run, thread, key = signing.loads(
            token, salt=_SALT, max_age=timedelta(seconds=settings.FEEDBACK_TTL_SECONDS)
        )
    except signing.SignatureExpired:
        raise Forbidden("This feedback URL has expired.") from None
    except signing.BadSignature:
        raise Forbidden("This feedback URL is not valid.") from None
    return Subject(UUID(run), UUID(thread) if thread else None, key)


def hide_in_log(record: logging.LogRecord) -> bool:
    """A logging filter that removes feedback tokens from paths."""
    if isinstance(record.args, tuple):
        record.args = tuple(
            _IN_A_PATH.sub("hidden", part) if isinstance(part, str) else part
            for part in record.args
        )
    return True
