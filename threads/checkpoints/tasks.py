"""The periodic task that removes deleted threads' checkpoints."""

import time

from agentserver.background import periodic
from threads.checkpoints import config, deletion

LONGEST_TURN_SECONDS = 10


@periodic.task(every=lambda: config.deferred_deletion().poll_interval_ms / 1000)
def delete_queued_checkpoints() -> None:
    """Work off the queue, even when deferral is off, so that turning it off strands nothing."""
    settings = config.deferred_deletion()
    pause, end = settings.batch_sleep_ms / 1000, time.monotonic() + LONGEST_TURN_SECONDS
    while deletion.work_off(settings.batch_size) == settings.batch_size:
        if time.monotonic() + pause > end:
            return
        time.sleep(pause)
