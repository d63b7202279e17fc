"""What has been imported, so that the next import can tell which side has changed since."""

from django.db import models


class Kind(models.TextChoices):
    ASSISTANT = "assistant"
    THREAD = "thread"
    CRON = "cron"
    ITEM = "store item"


class Imported(models.Model):
    """It holds only ids and digests, and outlives its row, so that a deleted one stays deleted."""

    pk = models.CompositePrimaryKey("kind", "row_id")
    kind = models.TextField(choices=Kind)
    row_id = models.UUIDField()
    source = models.UUIDField(help_text="A digest of the source's address.")
    version = models.UUIDField(help_text="A digest that changes when the source's row does.")
    choices = models.UUIDField(help_text="A digest of the options that shaped our row.")
    mark = models.UUIDField(help_text="A digest that changes when our row does.")
    updated_at = models.DateTimeField(help_text="That of our row, as the import left it.")
    is_whole = models.BooleanField()
    seen_at = models.DateTimeField(help_text="When the last import that met it began.")

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.kind} {self.row_id}"
