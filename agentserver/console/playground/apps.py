"""The playground app. It deletes a chat along with its thread."""

from django.apps import AppConfig


class PlaygroundConfig(AppConfig):
    name = "agentserver.console.playground"

    def ready(self) -> None:
        from agentserver.console.playground.models import delete_with_threads
        from threads.signals import deleting

        deleting.connect(delete_with_threads)
