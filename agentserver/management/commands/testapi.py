"""`agentserver testapi`: the API process of a server that the pytest plugin has started."""

from starlette.types import ASGIApp

from agentserver.management.commands import devapi
from agentserver.project import env
from agentserver.project.env import ConfigError
from agentserver.testing import controls
from agentserver.testing.server import TOKEN_VARIABLE


class Command(devapi.Command):
    help = "Serves the API for the pytest plugin, which can erase all data and act as any user."

    def application(self) -> ASGIApp:
        if not env.text(TOKEN_VARIABLE):
            raise ConfigError("Only the pytest plugin starts this. See docs/testing.md.")
        return controls.around(super().application())
