"""The search box, as a part of a list's filter form."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Self

from django import forms
from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils import timezone

from agentserver.console import display
from agentserver.console.filters import Filters
from agentserver.console.search import sources
from agentserver.console.search.matching import Search
from agentserver.console.search.models import Progress
from agentserver.encoding import storable
from agentserver.store.models import StoreItem

_LATE = timedelta(minutes=5)


class Searchable(Filters):
    """Filters with a search box, for a list of threads, runs, audit rows or store items."""

    q = forms.CharField(
        label="Search",
        max_length=1000,
        widget=forms.SearchInput({"placeholder": "A user, a ticket, a phrase or an id"}),
    )
    field_order = ["q"]
    search: Search | None = None
    may_see_threads = False

    @classmethod
    def of(cls, request: HttpRequest) -> Self:
        filters = super().of(request)
        filters.may_see_threads = request.user.has_perm("threads.view_thread")
        return filters

    def clean_q(self) -> str:
        return storable(self.cleaned_data["q"]).strip('"“” ')

    def by_q(self, rows: QuerySet, text: str) -> QuerySet:
        self.source = sources.STORE if rows.model is StoreItem else sources.THREADS
        # Which threads have a phrase tells what they say.
        self.search = Search(text, by_words=self.may_see_threads or rows.model is StoreItem)
        return self.search.narrow(rows)

    def named(self) -> Iterator[tuple[str, str, str]]:
        """For each row that has the text as its id: a permission, what it is, and a link."""
        for model, found in self.search.named.items() if self.search else ():
            app, name, key = model._meta.app_label, model._meta.model_name, model._meta.pk.name
            for pk in found:
                kind = "webhook" if name == "delivery" else name
                yield f"{app}.view_{name}", kind, display.reference(pk, key)

    def gaps(self) -> Iterator[str]:
        """What this search could not look through."""
        if not self.search:
            return
        if not self.search.by_words:
            yield "Your account may not see threads, so only ids and users were searched."
            return
        if self.source.is_encrypted():
            yield "Messages and state are encrypted, so only ids, users and metadata were searched."
        recent = Progress.objects.filter(complete_until__gt=timezone.now() - _LATE)
        if not recent.filter(table=self.source.table).exists():
            yield "The scheduler has not indexed everything yet, so some words may not be found."
