from django.contrib import admin

from agentserver.core.admin import ReadOnlyAdmin
from threads.models import Thread, ValuePage


@admin.register(Thread)
class ThreadAdmin(ReadOnlyAdmin):
    list_display = ("thread_id", "status", "updated_at")
    list_filter = ("status",)


@admin.register(ValuePage)
class ValuePageAdmin(ReadOnlyAdmin):
    list_display = ("thread_id", "key", "number")
