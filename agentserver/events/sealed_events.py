"""Keeping the data of events encrypted in Redis, while the project has encryption handlers."""

import asyncio
from dataclasses import replace

from agentserver.db import DATABASE_FAULTS, encryption
from agentserver.db.encryption import datakeys, sealing
from agentserver.events.entries import Entry


def sealed(data: bytes) -> bytes:
    return encryption.seal_json(data).encode() if encryption.has_handlers() else data


def sealed_entry(entry: Entry) -> Entry:
    if not encryption.has_handlers():
        return entry
    lines = [sealed(line) if at % 2 else line for at, line in enumerate(entry.lines)]
    return replace(entry, lines=lines)


async def try_to_open(entry: Entry) -> bool:
    """Decrypt an entry in place, without blocking the loop. False if its key cannot be had."""
    try:
        for at in range(1, len(entry.lines), 2):
            if sealing.is_sealed_json(entry.lines[at]):
                entry.lines[at] = await _opened(entry.lines[at].decode())
    except (encryption.EncryptionError, *DATABASE_FAULTS):
        return False
    return True


async def _opened(stored: str) -> bytes:
    key_id = sealing.data_key_id(stored)
    key = key_id and (datakeys.at_hand(key_id) or await asyncio.to_thread(datakeys.named, key_id))
    with datakeys.holding(key or None):
        return encryption.unseal_json(stored).encode()
