"""The example's graph, which stops in mid-sentence for as long as a file named `hold` exists."""

import asyncio
from pathlib import Path

import booking


async def pause_before(word):
    while word.startswith("leaves") and Path("hold").exists():
        await asyncio.sleep(0.02)


booking.pause_before = pause_before
graph = booking.graph
