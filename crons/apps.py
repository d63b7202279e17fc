"""The crons app. It deletes a cron along with its thread or assistant."""

from django.apps import AppConfig


class CronsConfig(AppConfig):
    name = "crons"

    def ready(self) -> None:
        from assistants.signals import deleting as assistant_deleting
        from crons import operations
        from threads.signals import deleting as threads_deleting

        threads_deleting.connect(operations.delete_with_threads)
        assistant_deleting.connect(operations.delete_with_assistant)
