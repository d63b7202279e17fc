"""The index of words. It holds no text, and can be rebuilt from the threads and the store."""

from django.contrib.postgres.indexes import GinIndex
from django.contrib.postgres.search import SearchVectorField
from django.db import models

from agentserver.store.models import StoreItem
from threads.models import Thread


class Passage(models.Model):
    """The words of a part of a thread or a store item, its `subject`, with their places.

    Each subject also has one row with no words, whose `version` says what was indexed last.
    PostgreSQL itself deletes the rows along with their subject.
    """

    pk = models.CompositePrimaryKey("subject_id", "digest", "number")
    digest = models.BigIntegerField(help_text="Of the part's text. It is 0 where there is none.")
    number = models.IntegerField()
    words = SearchVectorField(null=True)
    version = models.DateTimeField(null=True, help_text="The subject's `updated_at`.")

    class Meta:
        abstract = True
        default_permissions = ()
        # Every search reads the whole pending list, so it is kept short.
        indexes = [GinIndex(fields=["words"], name="%(class)s_words", gin_pending_list_limit=64)]

    def __str__(self) -> str:
        return str(self.pk)


class ThreadPassage(Passage):
    subject = models.ForeignKey(
        Thread, models.DO_NOTHING, related_name="+", db_index=False, db_constraint=False
    )


class ItemPassage(Passage):
    subject = models.ForeignKey(
        StoreItem, models.DO_NOTHING, related_name="+", db_index=False, db_constraint=False
    )


class Progress(models.Model):
    """How far one table of passages has been brought up to date."""

    table = models.TextField(primary_key=True)
    complete_until = models.DateTimeField(null=True, help_text="Every earlier change is indexed.")
    with_state = models.BooleanField(help_text="Whether it may hold the words of graph state.")

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.table
