"""The table of invocations."""

from django.db import models

from agentserver.db.fields import JsonTextField


class Invocation(models.Model):
    """One turn of a session: its public id and its result, which outlive the run's record."""

    key = models.UUIDField(primary_key=True, help_text="Derived from the user and the public id.")
    invocation_id = models.TextField()
    session_id = models.TextField()
    user_id = models.TextField()
    thread_id = models.UUIDField()
    run_id = models.UUIDField(null=True, unique=True, help_text="None if refused on arrival.")
    # The envelope's status with its response or error. Until then, the run has the status.
    result = JsonTextField(null=True)
    created_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True, db_index=True)

    class Meta:
        indexes = [models.Index(fields=["thread_id", "created_at"], name="invocation_of_thread")]

    def __str__(self) -> str:
        return self.invocation_id
