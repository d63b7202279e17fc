"""Periodic tasks about threads."""

import logging

from agentserver.background import periodic
from threads import config, retention, ttl

logger = logging.getLogger(__name__)

DEFAULT_SWEEP_SECONDS = 10
MOST_DISCARDED_IN_A_TURN = 10_000


@periodic.task(
    every=lambda: 60 * (config.ttl().sweep_interval_minutes or 0) or DEFAULT_SWEEP_SECONDS
)
def sweep() -> None:
    if swept := ttl.sweep(config.ttl().sweep_limit):
        logger.info("Swept %d expired threads", swept)


@periodic.task(
    every=lambda: min(60 * config.history().sweep_interval_minutes, DEFAULT_SWEEP_SECONDS)
)
def trim_histories() -> None:
    retention.sweep(config.ttl().sweep_limit)


@periodic.task(every=3)
def remove_discarded() -> None:
    """Delete finished stateless runs' threads, whatever the sweep's interval and limit."""
    ttl.sweep(MOST_DISCARDED_IN_A_TURN, discarded=True)
