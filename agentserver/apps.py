from importlib import import_module

from django.apps import AppConfig


class WiringConfig(AppConfig):
    name = "agentserver"

    def ready(self) -> None:
        import_module("agentserver.celery")
        import_module("agentserver.protocols.events.driver")
