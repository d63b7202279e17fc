"""The admin's feedback pages."""

from django import forms
from django.contrib import admin

from agentserver.console import filters
from agentserver.console.tables import TableAdmin
from runs.feedback.models import Feedback


class FeedbackFilters(filters.Filters):
    key = forms.CharField()
    lowest = forms.FloatField(label="Score from")
    highest = forms.FloatField(label="Score to")
    run_id = forms.UUIDField()
    thread_id = forms.UUIDField()
    lookups = {"lowest": "score__gte", "highest": "score__lte"}


@admin.register(Feedback)
class FeedbackAdmin(TableAdmin):
    columns = ("key", "score", "value", "comment", "run_id", "thread_id", "created_at")
    facts = (*columns, "correction", "metadata", "updated_at")
    filters = FeedbackFilters

    def show_key(self, feedback: Feedback) -> str:
        return self.link(feedback, feedback.key)
