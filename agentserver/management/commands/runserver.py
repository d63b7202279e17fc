"""`manage.py runserver`: Django's command, serving through Daphne."""

import os
from typing import Any

from django.core.management.commands import runserver
from django.utils import autoreload

from agentserver.project.env import ConfigError


class Command(runserver.Command):
    help = "Serve the API and the admin, and reload when code changes. Runs need a worker too."
    addr: str
    port: str

    def inner_run(self, *args: Any, **options: Any) -> None:
        # Importing Daphne installs Twisted's reactor, which --help has no need of.
        from agentserver.asgi import application
        from agentserver.serving.daphne import serve

        autoreload.raise_last_exception()
        if not options["skip_checks"]:
            self.check(display_num_errors=True)
        self.stdout.write("Runs need `manage.py worker`. `manage.py dev` starts everything.")
        try:
            serve(application, self.addr, int(self.port))
        except ConfigError as error:
            self.stderr.write(f"agentserver: {error}")
            os._exit(1)  # This is the reloader's thread, from which sys.exit() ends nothing.
