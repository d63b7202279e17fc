"""The checkpointer and the store in use. Their apps install them; all others ask here."""

from dataclasses import dataclass

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.store.base import BaseStore


@dataclass
class _Installed:
    checkpointer: BaseCheckpointSaver | None = None
    store: BaseStore | None = None


installed = _Installed()


def checkpointer() -> BaseCheckpointSaver:
    assert installed.checkpointer is not None, "the threads app installs the checkpointer"
    return installed.checkpointer


def store() -> BaseStore:
    assert installed.store is not None, "the store app installs the store"
    return installed.store
