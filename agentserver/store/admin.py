from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest

from agentserver.core.admin import ReadOnlyAdmin
from agentserver.store.items import NEWEST_FIRST
from agentserver.store.models import StoreItem, StoreItems


@admin.register(StoreItem)
class StoreItemAdmin(ReadOnlyAdmin):
    list_display = ("key", "namespace", "updated_at", "expires_at")
    exclude = ("path",)
    ordering = NEWEST_FIRST
    search_fields = ("path",)
    search_help_text = "A namespace or its first labels, joined by periods."

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet, search_term: str
    ) -> tuple[QuerySet, bool]:
        assert isinstance(queryset, StoreItems)
        return queryset.under([label for label in search_term.strip().split(".") if label]), False
