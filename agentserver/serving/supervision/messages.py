"""What a supervisor and its processes tell each other. Times are `time.monotonic()`."""

import asyncio
import pickle
import socket
import struct
from dataclasses import dataclass
from typing import Any

from runs.claiming import Claim

_LENGTH = struct.Struct("!Q")


@dataclass(frozen=True)
class Begin:
    """The first order to a process."""

    name: str
    most_slots: int
    graphs: list[str]
    has_siblings: bool = False
    is_first: bool = False
    """It starts with the worker, so nothing has checked the database yet."""
    claim: Claim | None = None
    """The run of a one-run process."""
    claimed_at: float = 0


@dataclass(frozen=True)
class Grant:
    number: int
    slots: int


@dataclass(frozen=True)
class Hint:
    passed_on: bool


@dataclass(frozen=True)
class Leave:
    """Hand the runs back at their next checkpoint, cut them after `grace` seconds, and exit."""

    grace: float


@dataclass(frozen=True)
class Ready:
    libraries: list[str]
    """Modules that the fork server may import, so that later processes start sooner."""


@dataclass(frozen=True)
class Failed:
    message: str


@dataclass(frozen=True)
class Report:
    """How a process is doing."""

    grant: int = 0
    """The number of the last grant that it has acted on."""
    active: int = 0
    loop_at: float = 0
    """When its event loop last answered."""
    renewed_at: float = 0
    looked_at: float = 0
    """When it last looked for runs."""
    left_work: bool = False
    saw_suspects: bool = False
    may_be_waiting: bool = False
    leaving: bool = False
    defiant: str | None = None
    """A run that was told to stop a lease ago, and has not."""
    lingering: str | None = None
    """A run that ended long ago, and whose code is still going."""


@dataclass(frozen=True)
class Whereabouts:
    run_id: str
    nodes: list[str] | None
    """None once the attempt is over."""


class Done:
    """The last word of a process that ends of its own accord."""


def packed(message: Any) -> bytes:
    body = pickle.dumps(message)
    return _LENGTH.pack(len(body)) + body


def receive(channel: socket.socket) -> Any:
    """Wait for a message. Raises `EOFError` once the other end has gone."""
    (length,) = _LENGTH.unpack(_read(channel, _LENGTH.size))
    return pickle.loads(_read(channel, length))


async def areceive(reader: asyncio.StreamReader) -> Any:
    (length,) = _LENGTH.unpack(await reader.readexactly(_LENGTH.size))
    return pickle.loads(await reader.readexactly(length))


def _read(channel: socket.socket, length: int) -> bytearray:
    data = bytearray()
    while len(data) < length:
        try:
            part = channel.recv(min(length - len(data), 2**20))
        except ConnectionError:
            part = b""
        if not part:
            raise EOFError
        data += part
    return data
