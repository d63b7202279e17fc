"""Sending due deliveries from the event loop, where a slow receiver holds no thread."""

import asyncio
import logging
import time
from collections import Counter

from agentserver import db
from agentserver.background import eventloop
from agentserver.db import DATABASE_FAULTS, encryption
from webhooks import config, deliveries, sending
from webhooks.models import Delivery

logger = logging.getLogger(__name__)

MOST_IN_FLIGHT = 512


class Dispatcher:
    """Claims due deliveries and sends each in its own task, up to `MOST_IN_FLIGHT` at once."""

    def __init__(self) -> None:
        self._in_flight: dict[asyncio.Task[None], str] = {}
        self._claiming: asyncio.Task[None] | None = None
        self._look_again = False

    def wake(self) -> None:
        """Start whatever is due. It may be called from any thread."""
        if config.current().enabled:
            eventloop.get().call_soon_threadsafe(self._look)

    def _look(self) -> None:
        self._look_again = True
        if self._claiming is None or self._claiming.done():
            self._claiming = asyncio.create_task(self._claim())

    async def _claim(self) -> None:
        while self._look_again and len(self._in_flight) < MOST_IN_FLIGHT:
            self._look_again = False
            try:
                claimed = await db.run(deliveries.claim, Counter(self._in_flight.values()))
            except DATABASE_FAULTS as error:
                logger.warning("Webhooks wait for the database: %s", error)
                return
            for delivery in claimed:
                task = asyncio.create_task(_deliver(delivery))
                task.add_done_callback(self._ended)
                self._in_flight[task] = delivery.receiver
                self._look_again = True

    def _ended(self, task: asyncio.Task[None]) -> None:
        del self._in_flight[task]
        self._look()


async def _deliver(delivery: Delivery) -> None:
    began = time.monotonic()
    context = None
    try:
        if encryption.covers_documents():
            context = await db.run_request(deliveries.decrypt, delivery)
    except (encryption.EncryptionError, *DATABASE_FAULTS) as error:
        outcome = sending.Outcome(error=f"The body cannot be decrypted: {error}", retriable=True)
    else:
        outcome = await sending.attempt(delivery)
    if not outcome.delivered:
        logger.warning(
            "Webhook attempt %d: %s: %s", delivery.attempt_count, delivery, outcome.error
        )
    try:
        with encryption.under(context):
            took = time.monotonic() - began
            await db.run(db.retry_during_outage, deliveries.record, delivery, outcome, took)
    except (encryption.EncryptionError, *DATABASE_FAULTS) as error:
        logger.warning("%s will be sent again, as its result was not stored: %s", delivery, error)


dispatcher = Dispatcher()
