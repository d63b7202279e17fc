from agentserver.core.chores import chore
from crons import firing


@chore(every=0.5)
def tick() -> None:
    firing.fire_due()
