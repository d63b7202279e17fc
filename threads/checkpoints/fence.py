"""The check that lets only a run's current attempt write checkpoints."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID


class LeaseLost(Exception):
    """This attempt no longer owns its run, so nothing was written."""


class Listener:
    """Is told what an attempt is about to read or store, and may refuse it by raising."""

    def before_read(self, namespace: str) -> None:
        pass

    def before_checkpoint(self, config: Any, checkpoint_id: str) -> None:
        pass

    def before_writes(self, config: Any, task_id: str, writes: Sequence[tuple[str, Any]]) -> None:
        pass


@dataclass(frozen=True)
class Fence:
    """A `SELECT … FOR SHARE` that gives a row while an attempt owns its run."""

    run_id: UUID
    statement: str
    parameters: dict[str, Any]
    listener: Listener = field(default_factory=Listener)

    def lost(self) -> LeaseLost:
        return LeaseLost(f"This attempt no longer owns run {self.run_id}")
