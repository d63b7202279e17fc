"""How long the config lets threads and their history live."""

from functools import cache
from typing import Annotated, Literal

from pydantic import Field

from agentserver import project

LONGEST_TTL_MINUTES = 100 * 365 * 24 * 60


class TtlConfig(project.Section):
    strategy: Literal["delete", "keep_latest"] = "delete"
    default_ttl: float | None = Field(None, gt=0, le=LONGEST_TTL_MINUTES)
    sweep_interval_minutes: Annotated[float | None, project.EmptyIsUnset] = Field(None, gt=0)
    sweep_limit: int = Field(1000, ge=1)


class HistoryConfig(project.Section):
    max_checkpoints: int | None = Field(None, ge=1)
    max_age_minutes: float | None = Field(None, gt=0, le=LONGEST_TTL_MINUTES)
    sweep_interval_minutes: float = Field(5, gt=0, le=LONGEST_TTL_MINUTES)

    @property
    def is_limited(self) -> bool:
        return bool(self.max_checkpoints or self.max_age_minutes)


@cache
def history() -> HistoryConfig:
    return project.current().section("checkpointer.history", HistoryConfig)


@cache
def ttl() -> TtlConfig:
    return project.current().section("checkpointer.ttl", TtlConfig)
