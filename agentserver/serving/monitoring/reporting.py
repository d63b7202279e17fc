"""Each process's share of the telemetry, sent while it lives and once more as it ends."""

import asyncio
import threading
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial

from agentserver import redis
from agentserver.background.lifespan import Role
from agentserver.project import env
from agentserver.serving.monitoring import gauges, pushing
from agentserver.telemetry import datadog, metrics

_EVERY_SECONDS = 3


@asynccontextmanager
async def running(role: Role) -> AsyncIterator[None]:
    stack, stopping = ExitStack(), threading.Event()
    if env.flag("LS_APM_OTEL_ENABLED"):
        try:
            from agentserver.serving.monitoring import otlp
        except ImportError:
            raise env.ConfigError("LS_APM_OTEL_ENABLED needs the extra `otel`") from None
        stack.enter_context(otlp.exporting(role))
    # Under `dev`, the API process is the scheduler too.
    pushes = role == ("api" if env.text("AGENTSERVER_DEV_HOST") else "scheduler")
    if (intake := datadog.intake()) and pushes:
        push = partial(pushing.push_until, stopping, intake)
        threading.Thread(target=push, name="datadog", daemon=True).start()
    # A thread, so that a worker whose loop is blocked still reports.
    threading.Thread(target=_report, args=(role, stopping), name="metrics", daemon=True).start()
    stack.callback(metrics.send)
    try:
        yield
    finally:
        stopping.set()
        await asyncio.to_thread(stack.close)


def _report(role: Role, stopping: threading.Event) -> None:
    while not stopping.wait(_EVERY_SECONDS):
        metrics.send()
        with suppress(*redis.REDIS_FAULTS):
            gauges.report(role)
