"""The search app. Its label leaves `search` free for a project's own app."""

from django.apps import AppConfig


class SearchConfig(AppConfig):
    name = "agentserver.console.search"
    label = "console_search"
