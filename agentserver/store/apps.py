from django.apps import AppConfig

from agentserver.core import backends, lifespan


class StoreConfig(AppConfig):
    name = "agentserver.store"

    def ready(self) -> None:
        from agentserver.store import backend

        backends.installed.store = backend.built_in()
        lifespan.register(backend.held)
