"""The `http` section of the project's config."""

import re
from functools import cache, cached_property
from typing import Literal

from pydantic import AliasChoices, ConfigDict, Field, field_validator

from agentserver import project
from agentserver.project import env
from agentserver.project.env import ConfigError

# A wildcard never lets these through: a list must name them in full.
_CREDENTIALS = {"authorization", "proxy-authorization", "cookie", "x-api-key"}
_PREFIX = re.compile(r"(/(?!\.\.?(/|$))[\w.~-]+)*", re.ASCII)


class HeaderRules(project.StrictSection):
    """Which request headers pass, by patterns to include and exclude."""

    includes: list[str] | None = Field(None, validation_alias=AliasChoices("includes", "include"))
    excludes: list[str] | None = Field(None, validation_alias=AliasChoices("excludes", "exclude"))

    def allows(self, name: str) -> bool:
        """Whether a header passes. Case is ignored, `*` is a wildcard, and excludes win."""
        name = name.lower()
        if name in _CREDENTIALS and name not in map(str.lower, self.includes or ()):
            return False
        return bool(self._included.fullmatch(name)) and not self._excluded.fullmatch(name)

    @cached_property
    def _included(self) -> re.Pattern[str]:
        return _any_of(self.includes or [])

    @cached_property
    def _excluded(self) -> re.Pattern[str]:
        return _any_of(self.excludes or [])


class Cors(project.StrictSection):
    allow_origins: list[str] | None = None
    allow_origin_regex: str | None = None
    allow_methods: list[str] | None = None
    allow_headers: list[str] | None = None
    allow_credentials: bool | None = None
    expose_headers: list[str] | None = None
    max_age: int | None = Field(None, ge=-1)

    @field_validator("allow_origin_regex")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern


class _Mount(project.Section):
    model_config = ConfigDict(extra="ignore")

    mount_prefix: str | None = None


class Http(project.Section):
    app: str | None = None
    middleware_order: Literal["middleware_first", "auth_first"] = "middleware_first"
    enable_custom_route_auth: bool = False
    configurable_headers: HeaderRules = HeaderRules.model_validate({})
    logging_headers: HeaderRules = HeaderRules.model_validate({})
    cors: Cors | None = None
    mount_prefix: str | None = None
    disable_assistants: bool = False
    disable_threads: bool = False
    disable_runs: bool = False
    disable_store: bool = False
    disable_mcp: bool = False
    disable_a2a: bool = False
    disable_ui: bool = False
    disable_meta: bool = False
    disable_webhooks: bool = False


@cache
def config() -> Http:
    return project.current().section("http", Http)


def mount_prefix() -> str:
    """The path under which the server is mounted: empty, or like `/a/b`.

    It reads only its own key, since settings need it before logging can warn of the others.
    """
    return mount_prefix_of(project.current(), env.text("MOUNT_PREFIX"))


def mount_prefix_of(of: project.Project, from_environment: str) -> str:
    """A project's mount prefix. A valid MOUNT_PREFIX wins over the config."""
    if from_environment:
        if _PREFIX.fullmatch(prefix := _as_prefix(from_environment)):
            return prefix
        env.ignore("MOUNT_PREFIX", "a path like /api")
    written = of.section("http", _Mount).mount_prefix or ""
    if not _PREFIX.fullmatch(prefix := _as_prefix(written)):
        raise ConfigError(f"{of.path}: http.mount_prefix: {written!r} is not a path like /api")
    return prefix


def _as_prefix(written: str) -> str:
    return f"/{written.strip('/')}".rstrip("/")


def _any_of(names: list[str]) -> re.Pattern[str]:
    patterns = (re.escape(name.strip().lower()).replace(r"\*", ".*") for name in names)
    return re.compile("|".join(patterns))
