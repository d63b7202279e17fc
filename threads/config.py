"""The time to live that the config gives threads."""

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


@cache
def ttl() -> TtlConfig:
    return project.current().section("checkpointer.ttl", TtlConfig)
