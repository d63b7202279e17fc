"""`agentserver buildui`: bundle the project's UI components ahead of time."""

from typing import Any

from django.core.management.base import CommandError

from agentserver import project
from agentserver.management.base import ServingCommand
from agentserver.protocols.ui import builds
from agentserver.protocols.ui.sources import Sources


class Command(ServingCommand):
    help = "Bundle the project's UI components now, so that serving them needs no Node.js."

    def handle(self, **_: Any) -> None:
        sources = Sources.of(project.current())
        if not sources.entries:
            raise CommandError(f"{project.current().path} has no `ui` key.")
        try:
            path = builds.save(builds.make(sources), sources)
        except OSError as error:
            raise CommandError(f"The build cannot be saved: {error}") from None
        self.stdout.write(f"Bundled {', '.join(sources.entries)} into {path}")
