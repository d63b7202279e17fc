"""Storing and deleting feedback."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from django.db import transaction

from agentserver.api.errors import NotFound
from agentserver.encoding import Json
from runs.feedback.models import Feedback
from runs.feedback.tokens import Subject
from runs.models import Run
from threads import access


@transaction.atomic
def record(subject: Subject, given: Json) -> Feedback:
    """Store feedback. A repeat replaces the given fields, so one URL cannot fill the table."""
    if subject.thread_id:
        access.try_lock(subject.thread_id, brief=True)  # So that no deletion misses the new row.
        if not Run.objects.filter(pk=subject.run_id).exists():
            raise NotFound("The run has been deleted.")
    feedback, _ = Feedback.objects.update_or_create(**subject._asdict(), defaults=given)
    return feedback


def delete_with_threads(thread_ids: Sequence[UUID], **_: Any) -> None:
    Feedback.objects.filter(thread_id__in=thread_ids).delete()
