from django.apps import AppConfig

from agentserver.background import lifespan
from agentserver.db import encryption
from agentserver.runtime import backends


class CheckpointsConfig(AppConfig):
    name = "threads.checkpoints"
    label = "checkpoints"

    def ready(self) -> None:
        from threads.checkpoints import backend, config
        from threads.checkpoints.saver import Saver

        encryption.check_settings()
        config.deferred_deletion()
        if config.backend() == "default":
            backends.installed.checkpointer = Saver(serde=config.serializer())
        lifespan.register(backend.checkpointer_lifespan)
