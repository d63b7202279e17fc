"""The webhooks app. It checks its configuration when a process starts."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from django.apps import AppConfig

from agentserver.background import lifespan
from webhooks import config


class WebhooksConfig(AppConfig):
    name = "webhooks"

    def ready(self) -> None:
        lifespan.register(_checked_config)


@asynccontextmanager
async def _checked_config(role: lifespan.Role) -> AsyncIterator[None]:
    config.current()
    yield
