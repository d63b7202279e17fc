"""The filter forms above the admin's lists."""

from collections.abc import Iterable
from typing import Any, ClassVar, Self

from django import forms
from django.db.models import QuerySet
from django.http import HttpRequest

from assistants.models import Assistant

_MOST_CHOICES = 200


class Filters(forms.Form):
    """A form whose filled fields filter a list.

    A field filters by its `by_<name>` method, its entry in `lookups`, or else the column of its
    name.
    """

    lookups: ClassVar[dict[str, str]] = {}

    def __init__(self, query: Any) -> None:
        super().__init__(query, label_suffix="")
        for field in self.fields.values():
            field.required = False

    @classmethod
    def of(cls, request: HttpRequest) -> Self:
        """The filters that a staff member has asked for."""
        return cls(request.GET)

    def narrow(self, rows: QuerySet) -> QuerySet:
        if not self.is_valid():
            return rows.none()
        for name, value in self.cleaned_data.items():
            if value in (None, ""):
                continue
            if method := getattr(self, f"by_{name}", None):
                rows = method(rows, value)
            else:
                rows = rows.filter(**{self.lookups.get(name, name): value})
        return rows

    @property
    def status_code(self) -> int:
        return 400 if self.errors else 200


def choice(choices: Iterable[tuple[Any, Any]], label: str | None = None) -> forms.ChoiceField:
    return forms.ChoiceField(choices=[("", "Any"), *choices], label=label)


def time(label: str) -> forms.DateTimeField:
    widget = forms.DateTimeInput({"type": "datetime-local"})
    return forms.DateTimeField(label=f"{label} (UTC)", widget=widget)


def assistant_names() -> dict[str, str]:
    oldest = Assistant.objects.order_by("created_at")[:_MOST_CHOICES]
    return {str(pk): label[:60] for pk, label in oldest.values_list("pk", "name")}


class _AssistantSelect(forms.Select):
    """Lists the first assistants. Any other is chosen from its own page, by its id."""

    def optgroups(self, name: str, value: list[str], attrs: Any = None) -> Any:
        names = assistant_names()
        self.choices = list({"": "Any", **{pk: pk for pk in value if pk}, **names}.items())
        return super().optgroups(name, value, attrs)


def assistant() -> forms.UUIDField:
    return forms.UUIDField(label="Assistant", widget=_AssistantSelect)


class Period(Filters):
    """Filters rows by the time in their `at` column."""

    since = time("From")
    until = time("Until")
    lookups = {"since": "at__gte", "until": "at__lt"}
