"""The periodic task that removes expired store items."""

import logging

from agentserver.background import periodic
from agentserver.store import config, items

logger = logging.getLogger(__name__)


@periodic.task(every=lambda: 60 * (config.current().ttl.sweep_interval_minutes or 5))
def sweep() -> None:
    if not config.current().path and (removed := items.sweep()):
        logger.info("Removed %d expired store items", removed)
