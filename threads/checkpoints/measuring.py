"""The space that the built-in checkpointer takes for a thread."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from django.db.models import Count, F, QuerySet, Sum, TextField
from django.db.models.functions import Cast, Coalesce, Length

from agentserver import compat
from threads.checkpoints import first_format, reading
from threads.checkpoints.models import Checkpoint, Item, SharedItem, Write
from threads.checkpoints.packing import Node


class _Uncounted:
    """A thread's shared items, each of which counts for the first thing that claims it."""

    def __init__(self, thread_id: str) -> None:
        items = SharedItem.objects.filter(thread_id=thread_id)
        rows = items.values_list("number", Length("data"), "refs")
        self._items = {number: (size, refs or ()) for number, size, refs in rows}

    def claim(self, numbers: Iterable[int]) -> int:
        claimed = [self._items.pop(number, (0, ())) for number in numbers]
        return sum(size + (self.claim(refs) if refs else 0) for size, refs in claimed)

    def rest(self) -> int:
        return self.claim(list(self._items))


def storage(thread_id: str) -> dict[str, Any]:
    """Bytes as stored, before PostgreSQL's compression, row headers and indexes."""
    size = Length("body") + Length(Cast("metadata", TextField())) + Coalesce(Length("inherited"), 0)
    uncounted = _Uncounted(thread_id)
    by_channel = _by_channel(thread_id, uncounted)
    writes = _measured(Write.objects.filter(thread_id=thread_id), Length(Coalesce("data", "tree")))
    return {
        "checkpoints": _measured(Checkpoint.objects.filter(thread_id=thread_id), size),
        "by_channel": by_channel,
        "pending_writes": {**writes, "bytes": writes["bytes"] + uncounted.rest()},
    }


def _measured(rows: QuerySet[Any], size: Any) -> dict[str, Any]:
    return rows.aggregate(count=Count("*"), bytes=Sum(size, default=0))


def _by_channel(thread_id: str, uncounted: _Uncounted) -> dict[str, dict[str, int]]:
    versions: dict[str, dict[Any, Node]] = defaultdict(dict)
    rows = Checkpoint.objects.filter(thread_id=thread_id).values_list("namespace", "body", "refs")
    for namespace, body, refs in rows:
        if refs is None:
            header, places = first_format.places(bytes(body))
            nodes = {channel: inline or b"" for channel, (_, inline, _) in places.items()}
        else:
            header, nodes = reading.nodes_of(bytes(body), refs)
        for channel, node in nodes.items():
            versions[channel][namespace, header["channel_versions"].get(channel)] = node
    items = Item.objects.filter(thread_id=thread_id)
    lanes = items.values_list(F("number").bitrightshift(first_format.LANE_BITS))
    in_lane = dict(lanes.annotate(size=Sum(Length("data"))))
    found = {}
    # The graph's own channels come first, since LangGraph's mostly repeat them.
    for channel in sorted(
        versions, key=lambda c: (c.startswith(compat.INTERNAL_CHANNEL_PREFIXES), c)
    ):
        ends = [end for node in versions[channel].values() for end in _ends(node)]
        inline = sum(len(end) for end in ends if isinstance(end, bytes))
        shared = uncounted.claim(end for end in ends if isinstance(end, int))
        size = inline + shared + in_lane.pop(first_format.lane(channel), 0)
        found[channel] = {"versions": len(versions[channel]), "bytes": size}
    return found


def _ends(node: Node) -> Iterator[int | bytes]:
    if isinstance(node, tuple):
        for child in node[1:]:
            yield from _ends(child)
    else:
        yield node
