"""The console's own tables: what staff did, and run counts for the dashboard."""

from django.db import models
from django.db.models.functions import Now

from agentserver.db.fields import JsonTextField


class StaffAction(models.Model):
    """What a staff member did, reviews included. Rows cannot be updated."""

    REVIEW = "review"

    at = models.DateTimeField(db_default=Now())
    staff = models.TextField()
    action = models.TextField()
    subject = models.TextField(help_text="What was acted on.")
    thread_id = models.UUIDField(null=True)
    run_id = models.UUIDField(null=True)
    # The audit row that a review is of. A review from 0.1.0 has none, and covers its whole run.
    transition_id = models.BigIntegerField(null=True)
    note = JsonTextField(default=str)  # Text, in a field that is encrypted at rest.

    class Meta:
        default_permissions = ("view",)
        permissions = [
            ("answer_interrupt", "Can answer an interrupt"),
            ("cancel_run", "Can cancel a run"),
            ("retry_run", "Can retry a run"),
            ("rollback_run", "Can roll back a run"),
            ("review_run", "Can mark an interrupted run as reviewed"),
            ("switch_version", "Can switch an assistant's version"),
            ("pause_cron", "Can pause and resume a cron"),
            ("pause_queue", "Can pause and resume a graph or a group"),
            ("fire_cron", "Can fire a cron"),
            ("redeliver_webhook", "Can redeliver a webhook"),
            ("export_user", "Can export all data of a user"),
            ("erase_user", "Can erase all data of a user"),
        ]
        indexes = [
            models.Index(fields=["at"], name="staffaction_time"),
            models.Index(fields=["run_id"], name="staffaction_of_run"),
            models.Index(fields=["staff", "at"], name="staffaction_of_staff"),
        ]

    def __str__(self) -> str:
        return f"{self.staff}: {self.action} {self.subject}"


class Receipt(models.Model):
    """When a form last took effect, so that a repeat is known. See `console.repeats`."""

    digest = models.TextField(primary_key=True, help_text="Of the form's address and fields.")
    subject = models.TextField()
    staff = models.TextField()
    at = models.DateTimeField(db_index=True)
    url = models.TextField(help_text="The page that showed the result.")

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.staff}: {self.subject}"


class RunTally(models.Model):
    """How many runs ended with one status in five minutes, so that charts count nothing."""

    start = models.DateTimeField()
    status = models.TextField()
    runs = models.IntegerField()

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["start", "status"], name="one_tally_per_status")
        ]

    def __str__(self) -> str:
        return f"{self.runs} {self.status} from {self.start}"
