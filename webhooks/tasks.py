"""Periodic tasks that send due webhooks and remove old deliveries."""

from agentserver.background import periodic
from webhooks import deliveries
from webhooks.dispatch import dispatcher


@periodic.task(every=1)
def deliver() -> None:
    """Send what is due. A run's end also triggers it; the timer finds retries and lost hints."""
    dispatcher.wake()


@periodic.task(every=300)
def purge() -> None:
    deliveries.purge()
