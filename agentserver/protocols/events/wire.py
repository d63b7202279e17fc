"""Events as the log holds them and as clients get them."""

import time
from functools import lru_cache
from typing import Any, NamedTuple

from agentserver.encoding import dumps, loads
from agentserver.events.entries import PRIVATE, EventId

Namespace = tuple[str, ...]

PAUSED = PRIVATE + b"protocol.paused"
"""Logged when the graph stops short of its end."""

_PREFIX = PRIVATE + b"protocol "
_SEQS_PER_EPOCH = 1000


def seq_of(event_id: EventId) -> int:
    """The protocol's sequence number for an event of the log.

    Epochs follow the clock in milliseconds, and no attempt emits 1000 events in each of its own. So
    this rises as ids do, with no counter to keep, and stays under 2**53 until the year 2255.
    """
    return event_id.epoch * _SEQS_PER_EPOCH + event_id.number


def params(namespace: Namespace, data: Any, **more: Any) -> bytes:
    """Encode an event's `params`, stamped with the time."""
    now = time.time_ns() // 1_000_000
    return dumps({"namespace": namespace, "timestamp": now, **more, "data": data})


class Topic(NamedTuple):
    """What subscriptions filter on. It is the event's name in the log, so they parse no data."""

    channel: str
    namespace: Namespace
    method: str

    def name(self) -> bytes:
        return _PREFIX + dumps(list(self))


@lru_cache(maxsize=1024)
def topic_of(name: bytes) -> Topic | None:
    """The topic in a logged event's name, or None if it is not a protocol event."""
    if not name.startswith(_PREFIX):
        return None
    channel, namespace, method = loads(name.removeprefix(_PREFIX))
    return Topic(channel, tuple(namespace), method)


class NumberedEvent(NamedTuple):
    """An event as clients get it, with its sequence number."""

    seq: int
    topic: Topic
    params: bytes
    run_id: str = ""
    """Set on a root lifecycle event, since the JavaScript SDK looks for it in the event's id."""

    def json(self) -> bytes:
        event_id = f"synth:{self.run_id}:{self.seq}" if self.run_id else self.seq
        head = f'"type":"event","seq":{self.seq},"event_id":"{event_id}"'
        return b'{%s,"method":"%s","params":%s}' % (
            head.encode(),
            self.topic.method.encode(),
            self.params,
        )

    def frame(self) -> bytes:
        method = self.topic.method.encode()
        return b"event: %s\ndata: %s\nid: %d\n\n" % (method, self.json(), self.seq)
