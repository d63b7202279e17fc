from django.contrib import admin

from agentserver.core.admin import ReadOnlyAdmin
from crons.models import Cron


@admin.register(Cron)
class CronAdmin(ReadOnlyAdmin):
    list_display = ("cron_id", "assistant", "schedule", "enabled", "next_run_date", "last_error")
    list_filter = ("enabled",)
    ordering = ("-created_at",)
    search_fields = ("cron_id__exact", "user_id__exact")
