"""A run's priority and fairness group, from the project's `Priority` if it has one."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any

from langgraph_sdk import Auth
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from rest_framework.exceptions import APIException

from agentserver import compat, project
from agentserver.auth.callers import User
from agentserver.background import eventloop
from agentserver.encoding import Json
from agentserver.project import usercode
from agentserver.project.env import ConfigError
from agentserver.runtime import outside_nodes
from runs.models import DEFAULT_GROUP, Run
from runs.queue.policy import PRIORITIES

logger = logging.getLogger(__name__)

LONGEST_GROUP = 256


class PrioritySection(project.StrictSection):
    path: str | None = None


class _Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    priority: Annotated[int, Field(ge=PRIORITIES[0], le=PRIORITIES[-1])] | None = None
    fairness_group: Annotated[str, Field(max_length=LONGEST_GROUP, pattern="^[^\0]*$")] | None = (
        None
    )


@cache
def handler() -> Callable[[Any], Any] | None:
    """The function under `@priority.assign`, if the project has one."""
    if (reference := project.current().section("priority", PrioritySection).path) is None:
        return None
    where = f"{project.current().path}: priority.path ({reference})"
    if compat.Priority is None:
        raise ConfigError(f"{where}: this needs a langgraph-sdk that has Priority")
    found = usercode.load(reference, "priority.path")
    if not isinstance(found, compat.Priority):
        raise ConfigError(f"{where}: expected a langgraph_sdk.Priority, not {type(found).__name__}")
    if (assign := compat.assign_handler(found)) is None:
        raise ConfigError(f"{where}: it has no @priority.assign handler")
    return assign


def ask(assign: Callable[[Any], Any], user: User, **about: Any) -> Json:
    """Ask the handler for a thread's settings. `about` is the rest of its `PriorityContext`."""
    try:
        given = eventloop.call(
            _call(assign, compat.PriorityContext(user, user.permissions, **about))
        )
    except Auth.exceptions.HTTPException:
        raise
    except Exception as error:
        logger.exception("The @priority.assign handler failed")
        raise APIException(f"The @priority.assign handler raised {type(error).__name__}.") from None
    try:
        return _Settings.model_validate({} if given is None else given).model_dump()
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"{'.'.join(map(str, first['loc'])) or 'its result'}: {first['msg']}"
        logger.error("The @priority.assign handler gave bad settings: %s", problem)
        raise APIException(f"The @priority.assign handler gave bad settings: {problem}") from None


async def _call(assign: Callable[[Any], Any], context: Any) -> Any:
    with outside_nodes.provide_store():
        return await assign(context)


def set_defaults(run: Run, like: Run | None) -> None:
    """Queue a run as the run it comes from, or else in the group of whoever started it."""
    run.priority = (like and like.priority) or 0
    inherited = like and like.fairness_group
    run.fairness_group = inherited or run.user_id[:LONGEST_GROUP] or DEFAULT_GROUP


def apply(run: Run, settings: Json) -> None:
    if settings["priority"] is not None:
        run.priority = settings["priority"]
    run.fairness_group = settings["fairness_group"] or run.fairness_group
