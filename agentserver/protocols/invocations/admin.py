"""The admin's list of invocations."""

from django.contrib import admin

from agentserver.console.readonly import ReadOnlyAdmin
from agentserver.protocols.invocations.models import Invocation


@admin.register(Invocation)
class InvocationAdmin(ReadOnlyAdmin):
    list_display = ("invocation_id", "session_id", "user_id", "created_at", "ended_at")
    search_fields = ("=invocation_id", "=session_id")
