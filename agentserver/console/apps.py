"""The console app, and the configuration that makes its site Django's admin."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module

from django.apps import AppConfig
from django.contrib.admin import apps as admin_apps
from django.db.models.signals import post_migrate

from agentserver.background import lifespan
from agentserver.console.privacy import config


class ConsoleConfig(AppConfig):
    name = "agentserver.console"
    default = True

    def ready(self) -> None:
        post_migrate.connect(import_module("agentserver.console.groups").grant)
        lifespan.register(_checked_config)


@asynccontextmanager
async def _checked_config(role: lifespan.Role) -> AsyncIterator[None]:
    config.current()
    yield


class SiteConfig(admin_apps.SimpleAdminConfig):
    """Django's admin. Its pages are imported with the URLs, so workers start without them."""

    default = False
    default_site = "agentserver.console.site.ConsoleSite"
