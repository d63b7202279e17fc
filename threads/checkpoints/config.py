"""The `checkpointer` section of langgraph.json, and the variables that go with it."""

from functools import cache
from typing import Any, Literal, get_args

from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from pydantic.alias_generators import to_camel

from agentserver import compat, project
from agentserver.project import env, nameclashes
from agentserver.project.env import ConfigError

Backend = Literal["default", "mongo", "custom"]
AllowList = list[tuple[str, ...]] | bool | None


class SerdeSection(project.Section):
    allowed_json_modules: AllowList = None
    allowed_msgpack_modules: AllowList = None
    pickle_fallback: bool = True

    @field_validator("allowed_json_modules", "allowed_msgpack_modules")
    @classmethod
    def _as_segments(cls, given: AllowList) -> AllowList:
        if not isinstance(given, list):
            return given or None  # LangGraph's word for "allow nothing" is None.
        paths = [tuple(".".join(path).split(".")) for path in given]
        if any(len(path) < 2 for path in paths):
            raise ValueError('each entry names a module and a class, as ["shop.state", "Cart"]')
        # A class in the project's own `assistants` is stored under the name that it is loaded by.
        return paths + [
            (nameclashes.ALIAS, *path) for path in paths if path[0] in nameclashes.OUR_APPS
        ]

    @field_validator("allowed_msgpack_modules")
    @classmethod
    def _as_module_and_name(cls, given: AllowList) -> AllowList:
        if not isinstance(given, list):
            return given
        return [(".".join(path[:-1]), path[-1]) for path in given]

    def serializer(self) -> JsonPlusSerializer:
        # An absent list is LangGraph's to decide, which follows LANGGRAPH_STRICT_MSGPACK.
        given = self.model_fields_set & SerdeSection.model_fields.keys() | {"pickle_fallback"}
        if self.allowed_json_modules is None:  # The default, also where the option is unknown.
            given.discard("allowed_json_modules")
        return compat.serializer(**self.model_dump(include=given))


class CheckpointerSection(project.Section):
    backend: Backend | None = None
    path: str | None = None
    serde: SerdeSection | None = None
    ttl: Any = None  # Read where threads expire.
    history: Any = None  # Read where their history is trimmed.


class DeferredDeletion(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", frozen=True)

    enabled: bool = False
    enabled_worker_only: bool = False
    poll_interval_ms: int = Field(5000, ge=10, le=86_400_000)
    batch_size: int = Field(25, ge=1, le=10_000)
    batch_sleep_ms: int = Field(500, ge=0, le=60_000)

    @property
    def enqueues(self) -> bool:
        return self.enabled and not self.enabled_worker_only


@cache
def section() -> CheckpointerSection:
    return project.current().section("checkpointer", CheckpointerSection)


def serializer() -> JsonPlusSerializer:
    return (section().serde or SerdeSection()).serializer()


@cache
def backend() -> str:
    where, path = project.current().path, section().path
    fallback = env.text("LS_DEFAULT_CHECKPOINTER_BACKEND", "default")
    if fallback not in get_args(Backend):
        raise ConfigError("LS_DEFAULT_CHECKPOINTER_BACKEND must be default, mongo or custom")
    chosen = section().backend or ("custom" if path else fallback)
    if chosen == "custom" and not path:
        raise ConfigError(f"{where}: the custom checkpointer backend needs checkpointer.path")
    if chosen != "custom" and path:
        raise ConfigError(f"{where}: checkpointer.path conflicts with checkpointer.backend")
    if chosen != "default" and section().history:
        raise ConfigError(f"{where}: checkpointer.history needs the built-in checkpointer")
    return chosen


@cache
def deferred_deletion() -> DeferredDeletion:
    try:
        given = DeferredDeletion.model_validate_json(env.text("LS_CHECKPOINT_DELETE", "{}"))
    except ValidationError as error:
        problem = error.errors()[0]
        words = ("LS_CHECKPOINT_DELETE", *problem["loc"], problem["msg"])
        raise ConfigError(": ".join(map(str, words))) from None
    if (given.enabled or given.enabled_worker_only) and backend() != "default":
        raise ConfigError("LS_CHECKPOINT_DELETE works only with the built-in checkpointer")
    return given
