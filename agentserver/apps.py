"""The top-level app, which wires in Celery, the SDK's cache and the event protocol's driver."""

from importlib import import_module

from django.apps import AppConfig


class WiringConfig(AppConfig):
    name = "agentserver"

    def import_models(self) -> None:
        super().import_models()
        # Before the models of a project's own apps, which may import the SDK's cache.
        compat = import_module("agentserver.compat")
        compat.serve_sdk_cache(import_module("agentserver.runtime.sdk_cache"))

    def ready(self) -> None:
        import_module("agentserver.celery")
        import_module("agentserver.protocols.events.driver")
