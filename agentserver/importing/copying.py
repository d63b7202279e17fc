"""Copying a thread's checkpoints through our saver, and checking each one as it is read back."""

from itertools import groupby
from typing import Any

from cachetools import LRUCache
from langgraph.checkpoint.base import CheckpointTuple

from agentserver.encoding import Json, plain
from agentserver.importing.sources.base import History, Key, Refused, Saved
from agentserver.importing.sources.codec import Codec
from threads.checkpoints.bulk import BulkSaver
from threads.checkpoints.metadata import without_secrets
from threads.checkpoints.reading import Address

_NESTED_GRAPHS = 4
_ABSENT = object()


def copy(history: History, thread_id: str, codec: Codec) -> None:
    """Store all checkpoints, or raise. Call it in a transaction, on a thread that has none."""
    saver = BulkSaver(codec, thread_id)
    latest: LRUCache[str, Saved] = LRUCache(_NESTED_GRAPHS)
    for page in history.pages():
        for saved in page:
            _put(saver, thread_id, saved, latest.get(saved.key.namespace))
            latest[saved.key.namespace] = saved
        saver.flush()
        newest = saver.list({"configurable": {"thread_id": thread_id}}, limit=len(page))
        expected = {saved.key: saved for saved in page}
        for ours in newest:
            key = Key(ours.checkpoint["id"], ours.config["configurable"]["checkpoint_ns"])
            if key in expected and _is_equal(expected[key], ours, codec):
                del expected[key]
        if expected:
            raise Refused(f"Checkpoint {min(expected)[0]} did not read back as the source has it.")


def public(metadata: Json) -> Json:
    """Metadata without the secrets that the stock savers copy into it."""
    return without_secrets({"configurable": metadata})["configurable"]


def _put(saver: BulkSaver, thread_id: str, saved: Saved, before: Saved | None) -> None:
    changed = saved.checkpoint["channel_versions"]
    if before and before.key.checkpoint_id == saved.parent_id:
        # An equal version does not mean an equal value in every saver.
        now, then = (each.checkpoint["channel_values"] for each in (saved, before))
        changed = {
            channel: version
            for channel, version in changed.items()
            if now.get(channel, _ABSENT) is not then.get(channel, _ABSENT)
        }
    parent = Address(thread_id, saved.key.namespace, saved.parent_id)
    metadata: Any = public(saved.metadata)
    config = saver.put(parent.config(), saved.checkpoint, metadata, changed)
    ordered = sorted(saved.writes, key=lambda write: write[:3])
    for (path, task_id), writes in groupby(ordered, lambda write: write[:2]):
        saver.put_numbered(config, [write[2:] for write in writes], task_id, path)


def _is_equal(saved: Saved, ours: CheckpointTuple, codec: Codec) -> bool:
    parent = ours.parent_config and ours.parent_config["configurable"]["checkpoint_id"]
    theirs, writes = dict(saved.checkpoint), saved.pending_writes()
    header, pending = dict(ours.checkpoint), ours.pending_writes or []
    held: Any = header.pop("channel_values")
    values = theirs.pop("channel_values")
    return (
        parent == (saved.parent_id or None)
        and header == theirs
        and ours.metadata == plain(public(saved.metadata))
        and held.keys() == values.keys()
        and all(_is_same(values[channel], held[channel], codec) for channel in values)
        and [write[:2] for write in writes] == [write[:2] for write in pending]
        and all(_is_same(a[2], b[2], codec) for a, b in zip(writes, pending, strict=True))
    )


def _is_same(theirs: Any, ours: Any, codec: Codec) -> bool:
    dumped = codec.dumps_typed(theirs)
    if dumped[0] != "pickle":
        return dumped == codec.dumps_typed(ours)
    # Our saver pickles only the parts that need it, and a pickle may change at its first reading.
    if type(theirs) is list and type(ours) is list and len(theirs) == len(ours):
        return all(_is_same(a, b, codec) for a, b in zip(theirs, ours, strict=True))
    if type(theirs) is dict and type(ours) is dict and theirs.keys() == ours.keys():
        return all(_is_same(theirs[key], ours[key], codec) for key in theirs)
    return codec.dumps_typed(ours) in (dumped, codec.dumps_typed(codec.loads_typed(dumped)))
