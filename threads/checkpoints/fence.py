"""The check that lets only a run's current attempt write checkpoints."""

from dataclasses import dataclass
from typing import Any
from uuid import UUID


class LeaseLost(Exception):
    """This attempt no longer owns its run, so nothing was written."""


@dataclass(frozen=True)
class Fence:
    """A `SELECT … FOR SHARE` that gives a row while an attempt owns its run."""

    run_id: UUID
    statement: str
    parameters: dict[str, Any]

    def lost(self) -> LeaseLost:
        return LeaseLost(f"This attempt no longer owns run {self.run_id}")
