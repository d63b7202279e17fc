from django.apps import AppConfig

from agentserver.core import backends


class CheckpointsConfig(AppConfig):
    name = "threads.checkpoints"
    label = "checkpoints"

    def ready(self) -> None:
        from threads.checkpoints.saver import Saver

        backends.installed.checkpointer = Saver()
