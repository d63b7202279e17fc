"""Periodic tasks about steps."""

from agentserver.background import periodic
from runs.steps import retention


@periodic.task(every=300)
def forget_old_steps() -> None:
    retention.sweep()
