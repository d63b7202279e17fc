"""The admin's pages for browsing the store."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet, TextField
from django.db.models.functions import Cast, Left
from django.utils.html import format_html, format_html_join

from agentserver.console import display, whole
from agentserver.console.search.box import Searchable
from agentserver.console.tables import TableAdmin
from agentserver.store.models import StoreItem, StoreItems


class StoreFilters(Searchable):
    namespace = forms.CharField(widget=forms.TextInput({"placeholder": "users.alice"}))

    def by_namespace(self, items: StoreItems, prefix: str) -> QuerySet:
        return items.under([label for label in prefix.split(".") if label])


@admin.register(StoreItem)
class StoreAdmin(TableAdmin):
    title = "Store"
    lead = "What agents remember across threads. Follow a label to see all that is under it."
    columns = ("namespace", "key", "preview", "updated_at", "expires_at")
    facts = ("namespace", "key", "updated_at", "expires_at", "created_at", "value")
    labels = {"preview": "Value"}
    order = "-updated_at"
    filters = StoreFilters

    def source(self) -> QuerySet:
        start = Left(Cast("value", TextField()), display.LONGEST_CELL + 1)
        return StoreItem.objects.live().defer("value").annotate(start=start)

    def heading(self, item: StoreItem) -> str:
        return display.clipped(item.key, display.LONGEST_CELL)

    def cell(self, row: Any, name: str, *, brief: bool) -> str:
        is_own_key = name == "key" and not brief
        return display.openable(row.key) if is_own_key else super().cell(row, name, brief=brief)

    def show_key(self, item: StoreItem) -> str:
        return self.link(item, item.key)

    def show_preview(self, item: Any) -> str:
        if len(item.start) <= display.LONGEST_CELL:
            return format_html("<code>{}</code>", item.start)
        link = whole.lazy_link(str(item.pk), lambda: display.as_json(item.value))
        return format_html("<code>{}…</code> {}", item.start[:-1], link)

    def show_value(self, item: StoreItem) -> str:
        return display.document(item.value)

    def show_namespace(self, item: StoreItem) -> str:
        labels = item.namespace[:20]
        prefixes = (".".join(labels[: depth + 1]) for depth in range(len(labels)))
        urls = (display.admin_url("store_storeitem_changelist", namespace=p) for p in prefixes)
        return format_html_join(" › ", "{}", zip(map(display.link, urls, labels)))
