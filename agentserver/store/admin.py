"""The admin's pages for browsing the store."""

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.utils.html import format_html_join

from agentserver.console import display, filters
from agentserver.console.tables import TableAdmin
from agentserver.store.models import StoreItem, StoreItems


class StoreFilters(filters.Filters):
    namespace = forms.CharField(widget=forms.TextInput({"placeholder": "users.alice"}))

    def by_namespace(self, items: StoreItems, prefix: str) -> QuerySet:
        return items.under([label for label in prefix.split(".") if label])


@admin.register(StoreItem)
class StoreAdmin(TableAdmin):
    title = "Store"
    lead = "What agents remember across threads. Follow a label to see all that is under it."
    columns = ("namespace", "key", "updated_at", "expires_at")
    facts = (*columns, "created_at", "value")
    order = "-updated_at"
    filters = StoreFilters

    def source(self) -> QuerySet:
        return StoreItem.objects.live().defer("value")

    def heading(self, item: StoreItem) -> str:
        return display.clipped(item.key, display.LONGEST_CELL)

    def show_key(self, item: StoreItem) -> str:
        return self.link(item, item.key)

    def show_value(self, item: StoreItem) -> str:
        return display.document(item.value)

    def show_namespace(self, item: StoreItem) -> str:
        labels = item.namespace[:20]
        prefixes = (".".join(labels[: depth + 1]) for depth in range(len(labels)))
        urls = (display.admin_url("store_storeitem_changelist", namespace=p) for p in prefixes)
        return format_html_join(" › ", "{}", zip(map(display.link, urls, labels)))
