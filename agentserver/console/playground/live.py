"""A run's events, cut down to what a chat shows while it waits: the text of messages."""

from contextlib import aclosing

from agentserver.console import transcript
from agentserver.encoding import dumps, loads
from agentserver.events.entries import Event
from runs.streams.following import Batches

# Without it, the browser would take the end for a lost connection and ask again.
_END = Event(None, b"end", b"{}")


async def message_chunks(batches: Batches) -> Batches:
    """Turn a run's message events into the `piece` events that the page's script shows."""
    async with aclosing(batches):
        async for batch in batches:
            yield [_piece(each) for each in batch if each.name.partition(b"|")[0] == b"messages"]
    yield [_END]


def _piece(event: Event) -> Event:
    sent = loads(event.data)[0]
    message = transcript.from_values({"messages": [sent]}).messages[0]
    piece = {"id": sent.get("id"), "role": message.role, "name": message.name, "text": message.text}
    return Event(event.id, b"piece", dumps(piece))
