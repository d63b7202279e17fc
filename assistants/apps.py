"""The assistants app. It creates each graph's default assistant when a process starts."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from django.apps import AppConfig

from agentserver import db
from agentserver.background import lifespan


class AssistantsConfig(AppConfig):
    name = "assistants"

    def ready(self) -> None:
        lifespan.register(_default_assistants)


@asynccontextmanager
async def _default_assistants(role: lifespan.Role) -> AsyncIterator[None]:
    from assistants.operations import create_defaults

    await db.run(create_defaults)
    yield
