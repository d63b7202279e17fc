from agentserver.background import periodic
from webhooks import deliveries
from webhooks.dispatch import dispatcher


@periodic.task(every=1)
def deliver() -> None:
    """Also sent as a hint when a run ends; the regular turn finds retries and lost hints."""
    dispatcher.wake()


@periodic.task(every=300)
def purge() -> None:
    deliveries.purge()
