"""The Invocations app. It registers its run driver, and stores a result when a run ends."""

from django.apps import AppConfig

from agentserver.background import lifespan


class InvocationsConfig(AppConfig):
    name = "agentserver.protocols.invocations"

    def ready(self) -> None:
        from agentserver.protocols.invocations import driver, hosts, records
        from runs.execution import drivers
        from runs.signals import ended
        from threads.signals import deleting

        drivers.registry[driver.NAME] = driver.InvocationDriver
        ended.connect(records.settle)
        deleting.connect(records.delete_with_threads)
        lifespan.register(hosts.check_at_startup)
