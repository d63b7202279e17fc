"""The periodic task that fires due crons."""

from agentserver.background import periodic
from crons import firing


@periodic.task(every=0.5)
def tick() -> None:
    firing.fire_due()
