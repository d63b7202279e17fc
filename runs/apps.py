import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from django.apps import AppConfig

from agentserver.background import lifespan


class RunsConfig(AppConfig):
    name = "runs"

    def ready(self) -> None:
        from agentserver.store.signals import run_writing
        from assistants.signals import deleting_threads
        from runs import callbacks, erased, operations, signals, telemetry
        from runs.queue import waits
        from threads.signals import deleting as threads_deleting

        threads_deleting.connect(operations.delete_with_threads)
        threads_deleting.connect(callbacks.forget_webhooks)
        deleting_threads.connect(operations.threads_to_delete)
        signals.ended.connect(callbacks.queue_webhook)
        signals.ended.connect(telemetry.count_ending)
        signals.ended.connect(waits.after_ending)
        run_writing.connect(erased.refuse_leftover)
        lifespan.register(_checked_config)


@asynccontextmanager
async def _checked_config(role: lifespan.Role) -> AsyncIterator[None]:
    from runs.execution import replies
    from runs.queue import limits, priority
    from runs.steps import prices

    limits.config()
    prices.config()
    replies.config()
    await asyncio.to_thread(priority.handler)  # A module may call asyncio.run() as it loads.
    yield
