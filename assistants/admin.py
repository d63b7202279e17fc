from django.contrib import admin

from agentserver.core.admin import ReadOnlyAdmin
from assistants.models import Assistant, AssistantVersion


@admin.register(Assistant)
class AssistantAdmin(ReadOnlyAdmin):
    list_display = ("name", "graph_id", "version", "updated_at")


@admin.register(AssistantVersion)
class AssistantVersionAdmin(ReadOnlyAdmin):
    list_display = ("name", "graph_id", "version", "created_at")
