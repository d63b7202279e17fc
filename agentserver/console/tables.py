"""List and detail pages for a model, which count no rows and show no secrets."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from django.contrib import admin
from django.core.exceptions import ValidationError
from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path
from django.utils.html import format_html
from django.utils.text import capfirst

from agentserver.api.errors import NotFound
from agentserver.console import display, reading, whole
from agentserver.console.filters import Filters
from agentserver.console.readonly import ReadOnlyAdmin
from agentserver.console.site import render, require
from agentserver.db.fields import JsonTextField
from agentserver.encoding import storable


@dataclass
class Table:
    headings: list[str]
    rows: list[list[str]]


class TableAdmin(ReadOnlyAdmin):
    """Read-only pages that list a model's `columns` and show a row's `facts`.

    A method `show_<name>` replaces the default HTML of a field.
    """

    columns: Sequence[str] = ()
    facts: Sequence[str] = ()
    labels: dict[str, str] = {}
    order = "-created_at"
    filters: type[Filters] = Filters
    title = ""
    lead = ""
    detail_template = "console/detail.html"

    def get_urls(self) -> list[URLPattern]:
        name, guarded = f"{self.opts.app_label}_{self.opts.model_name}", self.admin_site.admin_view
        return [
            path("", guarded(self.list_page), name=f"{name}_changelist"),
            path("<path:pk>/", guarded(self.detail_page), name=f"{name}_change"),
        ]

    def list_page(self, request: HttpRequest) -> HttpResponse:
        self.require_viewing(request)
        filters = self.filters.of(request)
        page = reading.page_of(request, filters.narrow(self.rows(self.columns)), self.order)
        title = self.title or str(capfirst(self.opts.verbose_name_plural))
        context = {"lead": self.lead, "filters": filters, "page": page}
        context["table"] = self.table(page.rows)
        return render(request, "console/list.html", title, status=filters.status_code, **context)

    def detail_page(self, request: HttpRequest, pk: str) -> HttpResponse:
        self.require_viewing(request)
        try:
            row = self.rows(self.facts or self.columns).get(pk=storable(pk))
        except (self.model.DoesNotExist, ValidationError, ValueError):
            return self.missing(request, pk)
        facts = [
            (self.label(name), self.cell(row, name, brief=False))
            for name in self.facts or self.columns
        ]
        context = {"row": row, "facts": facts, **self.details(request, row)}
        return render(request, self.detail_template, self.heading(row), **context)

    def missing(self, request: HttpRequest, pk: str) -> HttpResponse:
        """Answer a request for a row that does not exist."""
        raise NotFound(f"There is no {self.opts.verbose_name} {pk}. It may have been deleted.")

    def heading(self, row: Any) -> str:
        return f"{capfirst(self.opts.verbose_name)} {display.short(row.pk)}"

    def details(self, request: HttpRequest, row: Any) -> dict[str, Any]:
        """More context for `detail_template`."""
        return {}

    def require_viewing(self, request: HttpRequest) -> None:
        require(request, f"{self.opts.app_label}.view_{self.opts.model_name}")

    def source(self) -> QuerySet:
        """The queryset behind both pages."""
        return self.model._default_manager.all()

    def rows(self, names: Sequence[str]) -> QuerySet:
        """The rows, with only the named JSON fields loaded, and those still undecoded."""
        documents = [field.name for field in self.opts.fields if isinstance(field, JsonTextField)]
        stored = {f"stored_{name}": reading.RawJson(name) for name in documents if name in names}
        return self.source().defer(*documents).annotate(**stored)

    def latest(self, count: int, columns: Sequence[str] = (), **where: Any) -> Table:
        """A few of these rows, for another model's page."""
        found = self.rows(columns or self.columns).filter(**where).order_by(self.order)
        return self.table(found[:count], columns)

    def table(self, rows: Iterable[Model], columns: Sequence[str] = ()) -> Table:
        columns = columns or self.columns
        cells = [[self.cell(row, name, brief=True) for name in columns] for row in rows]
        return Table([self.label(name) for name in columns], cells)

    def label(self, name: str) -> str:
        words = name.removesuffix("_id").removesuffix("_at").replace("_", " ")
        return self.labels.get(name, words.capitalize())

    def cell(self, row: Model, name: str, *, brief: bool) -> str:
        """The HTML of one field. `brief` is for a table's cell."""
        if method := getattr(self, f"show_{name}", None):
            return method(row)
        if name == self.opts.pk.name and not brief:
            return str(row.pk)
        stored = hasattr(row, f"stored_{name}")
        value = reading.decode_raw(getattr(row, f"stored_{name}")) if stored else getattr(row, name)
        if stored and value == reading.TOO_LARGE:
            link = whole.lazy_link(f"{self.opts} {row.pk} {name}", lambda: self._whole(row, name))
            return format_html("{} {}", value, link)
        return display.field(name, value, brief=brief)

    def _whole(self, row: Model, name: str) -> str:
        return display.as_json(display.redacted(getattr(row, name)))

    def link(self, row: Model, text: object) -> str:
        url = display.admin_url(f"{self.opts.app_label}_{self.opts.model_name}_change", row.pk)
        return display.link(url, text)


def related(
    request: HttpRequest, model: type[Model], count: int, *columns: str, **where: Any
) -> Any:
    """Another model's latest rows as a `Table`, or None if the user may not see them."""
    pages: Any = admin.site.get_model_admin(model)
    return pages.latest(count, columns, **where) if pages.has_view_permission(request) else None
