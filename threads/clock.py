"""Checkpoint ids come from the writer's clock, and the highest id is the thread's head."""

import asyncio
import time
from datetime import UTC, datetime

from langgraph.checkpoint.base.id import UUID

_GREGORIAN_TO_UNIX_SECONDS = 12_219_292_800
_LONGEST_WAIT_SECONDS = 30


class ClockSkewError(Exception):
    pass


def written(checkpoint_id: str) -> datetime | None:
    """When a checkpoint was made, if its id says."""
    if (parsed := UUID(checkpoint_id)).version != 6:
        return None
    return datetime.fromtimestamp(parsed.time / 1e7 - _GREGORIAN_TO_UNIX_SECONDS, UTC)


async def wait_until_after(checkpoint_id: str | None) -> None:
    """Wait until this machine's clock has passed a checkpoint's, so that its next is the head."""
    if not checkpoint_id or not (made := written(checkpoint_id)):
        return
    while (ahead := made.timestamp() - time.time()) >= 0:
        if ahead > _LONGEST_WAIT_SECONDS:
            raise ClockSkewError(
                f"The thread's last checkpoint is dated {ahead:.0f} s ahead of this machine's "
                "clock. Synchronize the clocks of all API and worker machines."
            )
        await asyncio.sleep(ahead + 0.001)
