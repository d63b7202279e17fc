"""The table of playground chats."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID, uuid4

from django.db import models

from agentserver.db.fields import JsonTextField


class Chat(models.Model):
    """Marks a thread as a staff member's own. Metadata could not, since clients can write it."""

    thread_id = models.UUIDField(primary_key=True, default=uuid4)
    staff = models.TextField()
    assistant_id = models.UUIDField()
    version = models.IntegerField()
    # As it was sent last. It has the secrets that were typed, and the assistant's stay hidden.
    config = JsonTextField(default=dict)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        verbose_name = "playground chat"
        default_permissions = ("view",)
        permissions = [("use_playground", "Can chat in the playground")]
        indexes = [models.Index(fields=["staff", "created_at"], name="chat_of_staff")]

    def __str__(self) -> str:
        return str(self.thread_id)


def delete_with_threads(thread_ids: Sequence[UUID], **_: Any) -> None:
    Chat.objects.filter(pk__in=thread_ids).delete()
