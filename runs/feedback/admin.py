from django.contrib import admin

from agentserver.core.admin import ReadOnlyAdmin
from runs.feedback.models import Feedback


@admin.register(Feedback)
class FeedbackAdmin(ReadOnlyAdmin):
    list_display = ("key", "score", "value", "comment", "run_id", "created_at")
    ordering = ("-created_at",)
    search_fields = ("key__exact", "run_id__exact", "thread_id__exact")
