from django.apps import AppConfig

from agentserver.background import lifespan
from agentserver.db import encryption
from agentserver.project.env import ConfigError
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
        elif encryption.has_handlers():
            raise ConfigError(
                "encryption.path works only with the built-in checkpointer. "
                "Use LANGGRAPH_AES_KEY with another."
            )
        lifespan.register(backend.checkpointer_lifespan)
