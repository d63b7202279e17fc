"""`agentserver check-deploy`: what the new code would strand in the live database."""

from typing import Any

from django.core.management.base import CommandError

from agentserver import graphs
from agentserver.background import eventloop
from agentserver.management.base import ServingCommand
from agentserver.serving.process import held, serving
from crons.models import Cron
from runs import deploy_check


class Command(ServingCommand):
    help = "List the paused threads, unfinished runs and crons that these graphs would strand."

    def handle(self, *args: Any, **options: Any) -> None:
        count = 0
        with held(serving("scheduler"), lambda work: eventloop.spawn(work).result()):
            for each in deploy_check.stranded():
                count += 1
                self.stdout.write(f"{each.what}: {each.why}.")
            crons = Cron.objects.filter(enabled=True, next_run_date__isnull=False)
            for cron_id, graph_id in crons.values_list("pk", "assistant__graph_id"):
                if not graphs.exists(graph_id):
                    count += 1
                    self.stdout.write(f"Cron {cron_id}: the config has no graph {graph_id!r}.")
        if count:
            raise CommandError(f"This deploy would strand {count} of them.")
        self.stdout.write("Nothing would be stranded.")
