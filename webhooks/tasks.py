from agentserver.core.chores import chore
from webhooks import ledger
from webhooks.dispatch import dispatcher


@chore(every=1)
def deliver() -> None:
    """Also sent as a hint when a run ends; the regular turn finds retries and lost hints."""
    dispatcher.wake()


@chore(every=300)
def purge() -> None:
    ledger.purge()
