from django.apps import AppConfig

from agentserver.core import backends, encryption, lifespan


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
        lifespan.register(backend.held)
