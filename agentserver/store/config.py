"""The `store` section of `langgraph.json`."""

from functools import cache
from typing import Annotated

from pydantic import Field

from agentserver import project
from agentserver.project.config import EmptyIsUnset, Section

LONGEST_TTL_MINUTES = 1000 * 365 * 24 * 60


class IndexSection(Section):
    dims: int = Field(ge=1, le=16_000)
    embed: str = Field(min_length=1)
    fields: Annotated[list[str] | None, EmptyIsUnset] = None


class TtlSection(Section):
    default_ttl: float | None = Field(default=None, gt=0, le=LONGEST_TTL_MINUTES)
    refresh_on_read: bool = True
    sweep_interval_minutes: Annotated[float | None, EmptyIsUnset] = Field(
        default=None, gt=0, le=LONGEST_TTL_MINUTES
    )


class StoreSection(Section):
    path: str | None = None
    index: Annotated[IndexSection | None, EmptyIsUnset] = None
    ttl: TtlSection = TtlSection()


@cache
def current() -> StoreSection:
    return project.current().section("store", StoreSection)
