"""The admin's feedback pages."""

from django import forms
from django.contrib import admin

from agentserver.console import filters
from agentserver.console.tables import TableAdmin
from runs.feedback.models import Feedback


class FeedbackFilters(filters.Filters):
    run_id = forms.UUIDField()
    thread_id = forms.UUIDField()


@admin.register(Feedback)
class FeedbackAdmin(TableAdmin):
    columns = ("key", "score", "value", "comment", "run_id", "thread_id", "created_at")
    facts = (*columns, "correction", "metadata", "updated_at")
    filters = FeedbackFilters

    def show_key(self, feedback: Feedback) -> str:
        return self.link(feedback, feedback.key)
