"""The store app. It installs the built-in store, which `store.path` may replace."""

from django.apps import AppConfig

from agentserver.background import lifespan
from agentserver.runtime import backends


class StoreConfig(AppConfig):
    name = "agentserver.store"

    def ready(self) -> None:
        from agentserver.store import backend

        backends.installed.store = backend.built_in()
        lifespan.register(backend.store_lifespan)
