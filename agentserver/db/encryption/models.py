"""The keys that the project's blob handlers protect."""

from django.db import models


class DataKey(models.Model):
    """The key of all that is sealed under one context, as `encrypt.blob` returned it."""

    id = models.TextField(primary_key=True, help_text="What a sealed value names it by, in hex.")
    context = models.TextField(unique=True)
    wrapped = models.BinaryField()

    def __str__(self) -> str:
        return self.id
