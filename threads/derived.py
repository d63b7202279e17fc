"""Thread ids that the server works out from other names, and that no client may choose."""

import hashlib
from uuid import UUID

from agentserver.encoding import dumps

# Version 8 alone would shut out clients that make UUIDs of their own design.
_MARK = bytes.fromhex("5e551011")


def thread_id(*names: str) -> UUID:
    raw = bytearray(_MARK + hashlib.sha256(dumps(names)).digest()[:12])
    raw[6], raw[8] = 0x80 | raw[6] & 0x0F, 0x80 | raw[8] & 0x3F
    return UUID(bytes=bytes(raw))


def is_derived(candidate: UUID) -> bool:
    return candidate.bytes.startswith(_MARK) and candidate.version == 8
