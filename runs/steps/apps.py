"""The steps app. It deletes a thread's model calls with the thread."""

from django.apps import AppConfig


class StepsConfig(AppConfig):
    name = "runs.steps"
    label = "run_steps"  # It leaves `steps` free for a project's own app.

    def ready(self) -> None:
        from runs.steps import retention
        from threads.signals import deleting

        deleting.connect(retention.delete_with_threads)
