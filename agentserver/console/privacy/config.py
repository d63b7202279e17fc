"""The config's `privacy` section, which says how a project marks what belongs to a user."""

from functools import cache
from typing import Annotated

from pydantic import AfterValidator, Field

from agentserver import project

USER, ANY_LABEL = "{user}", "*"


def _naming_the_user(labels: list[str]) -> list[str]:
    if not any(USER in label for label in labels):
        raise ValueError(f"one label must hold {USER}, or it would match every user's items")
    if any(not label or "." in label for label in labels):
        raise ValueError("a label cannot be empty or hold a period")
    return labels


class PrivacySection(project.StrictSection):
    owner_keys: list[Annotated[str, Field(min_length=1)]] = ["owner", "user_id"]
    store_namespaces: list[Annotated[list[str], AfterValidator(_naming_the_user)]] = [[USER]]
    period_in_labels: Annotated[str, Field(pattern="^[^.]*$")] | None = None


@cache
def current() -> PrivacySection:
    return project.current().section("privacy", PrivacySection)
