"""Which rows match what was typed into the search box.

Each way to match is first tried alone, on its own index. If it finds few rows, their keys go into
the list's query. If it finds many, its condition does, since the list then fills a page soon.
"""

import re
from contextlib import suppress
from functools import cached_property
from typing import Any
from uuid import UUID

from django.db.models import BooleanField, Exists, Func, OuterRef, Q, QuerySet, Value
from django.db.models.functions import Lower
from django.db.models.lookups import Exact, In

from agentserver.console.search import words
from agentserver.console.search.models import ItemPassage, ThreadPassage
from agentserver.db.keys import NameKey, ShortId
from assistants.models import Assistant
from crons.models import Cron
from runs.audit import CRON_ACTOR
from runs.models import BY_ANOTHER, Run, RunStatus, Transition
from threads.models import Thread
from webhooks.models import Delivery

_FEW = 1000
_NOTHING = Q(pk__in=[])
_WITH_SHORT_IDS: tuple[Any, ...] = (Thread, Run, Assistant, Cron, Delivery)


class _Matches(Func):
    """Whether a passage's words match a `tsquery`."""

    template = "(words @@ %(expressions)s::tsquery)"
    output_field = BooleanField()


class Search:
    """One text to look for, as an id, as a user's name and as a phrase."""

    def __init__(self, text: str, *, by_words: bool = True) -> None:
        self.text, self.by_words = text, by_words
        self.whole_id: UUID | None = None
        self.short_id = text.lower() if re.fullmatch("[0-9a-fA-F]{8}", text) else None
        with suppress(ValueError):
            self.whole_id = UUID(text)

    def narrow(self, rows: QuerySet) -> QuerySet:
        """Those of some threads, runs, audit rows or store items that match."""
        return rows.filter(getattr(self, f"_{rows.model._meta.model_name}")())

    @cached_property
    def named(self) -> dict[Any, list[UUID]]:
        """The rows that have the text as their id, by model."""
        return {
            model: list(model.objects.filter(self._id("pk")).values_list("pk", flat=True))
            for model in _WITH_SHORT_IDS
        }

    def _thread(self) -> Q:
        runs = Run.objects.filter(pk__in=self._named_runs())
        return (
            Q(pk__in=[*self.named[Thread], *runs.values_list("thread", flat=True)])
            | _among("pk", Run.objects.filter(is_named("user_id", self.text)), "thread")
            | self._phrase("pk", ThreadPassage)
        )

    def _run(self) -> Q:
        return (
            Q(pk__in=self._named_runs())
            | Q(thread__in=self.named[Thread])
            | _narrowest(Run, is_named("user_id", self.text))
            | self._phrase("thread", ThreadPassage)
        )

    def _transition(self) -> Q:
        # These rows outlive their run and thread, so their ids are looked up among themselves.
        queued = Transition.objects.filter(status=RunStatus.PENDING)
        return (
            Q(run_id__in=self._named_runs())
            | _among("run_id", queued.filter(self._id("run_id")), "run_id")
            | _among("run_id", queued.filter(self._id("thread_id")), "run_id")
            | _narrowest(Transition, is_named("user_id", self.text))
            | _narrowest(Transition, is_named("actor", self.text) & BY_ANOTHER)
            | self._of_threads(queued)
            | self._of_crons(queued)
        )

    def _of_crons(self, queued: QuerySet) -> Q:
        """The audit rows of the runs that a cron started, whose threads are usually gone."""
        if not (cron_id := self.whole_id or next(iter(self.named[Cron]), None)):
            return _NOTHING
        fired = queued.filter(is_named("actor", f"{CRON_ACTOR}{cron_id}") & BY_ANOTHER)
        return _among("run_id", fired, "run_id")

    def _of_threads(self, queued: QuerySet) -> Q:
        """The audit rows of the threads that have the phrase."""
        passages = self._passages(ThreadPassage)
        if (threads := _few(passages, "subject")) is None:
            return Q(Exists(passages.filter(subject=OuterRef("thread_id"))))
        ends = [str(each)[-8:] for each in threads]
        theirs = queued.filter(In(ShortId("thread_id"), ends), thread_id__in=threads)
        run_ids = _few(theirs, "run_id", most=10 * _FEW)
        return Q(thread_id__in=threads) if run_ids is None else Q(run_id__in=run_ids)

    def _storeitem(self) -> Q:
        return self._phrase("pk", ItemPassage)

    def _named_runs(self) -> list[UUID]:
        webhooks = Delivery.objects.filter(pk__in=self.named[Delivery])
        return [*self.named[Run], *webhooks.values_list("run_id", flat=True)]

    def _id(self, column: str) -> Q:
        if self.whole_id:
            return Q(Exact(ShortId(column), self.whole_id.hex[-8:]), **{column: self.whole_id})
        return Q(Exact(ShortId(column), self.short_id)) if self.short_id else _NOTHING

    def _phrase(self, column: str, model: Any) -> Q:
        return _among(column, self._passages(model), "subject")

    def _passages(self, model: Any) -> QuerySet:
        # Metadata has the whole id of an assistant or a cron, so that is what a short one means.
        ids = [str(pk) for found in self.named.values() for pk in found]
        phrases = dict.fromkeys(filter(None, map(words.phrase, (self.text, *ids))))
        query = " | ".join(f"({each})" for each in phrases)
        return model.objects.filter(_Matches(Value(query)) if query and self.by_words else _NOTHING)


def is_named(column: str, name: str) -> Q:
    """That a column holds this name, in any letter case."""
    typed = Value(name)
    alike = Exact(NameKey(column), NameKey(typed)), Exact(Lower(column), Lower(typed))
    return Q(*alike) & ~Q(**{column: ""})


def _few(rows: QuerySet, column: str, most: int = _FEW) -> list[Any] | None:
    """The column's values in the rows, or None if there are many rows."""
    found = list(rows.values_list(column, flat=True)[: most + 1])
    return list(set(found)) if len(found) <= most else None


def _among(column: str, others: QuerySet, theirs: str) -> Q:
    """That `column` has one of the values that the other rows have in `theirs`."""
    if (found := _few(others, theirs)) is not None:
        return Q(**{f"{column}__in": found})
    return Q(Exists(others.filter(**{theirs: OuterRef(column)})))


def _narrowest(model: Any, condition: Q) -> Q:
    found = _few(model.objects.filter(condition), "pk")
    return condition if found is None else Q(pk__in=found)
