from typing import Any

from django.contrib import admin
from django.http import HttpRequest

from agentserver.core.models import Secret


class ReadOnlyAdmin(admin.ModelAdmin):
    """Rows change only through the functions that the API uses, never through a form."""

    show_full_result_count = False

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


@admin.register(Secret)
class SecretAdmin(ReadOnlyAdmin):
    fields = ("name",)
