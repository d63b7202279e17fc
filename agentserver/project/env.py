"""Typed environment variables. A bad value stops start-up and names the variable."""

import os
from typing import Annotated, Any, TypeVar

from pydantic import Field, TypeAdapter, ValidationError

T = TypeVar("T")

ignored: dict[str, str] = {}
"""A warning for each variable that was left to the app. Start-up logs them."""


class ConfigError(Exception):
    """The project or its environment is wrong. The message is for the operator."""


def text(name: str, default: str = "") -> str:
    return os.environ.get(name, "").strip() or default


def flag(name: str, default: bool = False) -> bool:
    return _parsed(name, bool, default)


def shared_flag(name: str, default: bool = False) -> bool:
    """A flag whose name is so plain that an app may use it for something else."""
    try:
        return flag(name, default)
    except ConfigError:
        ignore(name, "true or false")
        return default


def ignore(name: str, expected: str) -> None:
    """Note, for a warning at start-up, a variable whose value must be meant for the app."""
    ignored[name] = f"{name} is left to the app and has no effect here: expected {expected}"


def integer(name: str, default: int, *, least: int = 1, most: int | None = None) -> int:
    return _parsed(name, Annotated[int, Field(ge=least, le=most)], default)


def seconds(name: str, default: float, *, least: float = 0.001, most: float = 1e9) -> float:
    return _parsed(name, Annotated[float, Field(ge=least, le=most)], default)


def items(name: str, default: str = "") -> list[str]:
    """A comma-separated list."""
    return [part.strip() for part in text(name, default).split(",") if part.strip()]


def _parsed(name: str, kind: Any, default: T) -> T:
    if not (raw := text(name)):
        return default
    try:
        return TypeAdapter(kind).validate_python(raw)
    except ValidationError as error:
        raise ConfigError(f"{name}={raw!r}: {error.errors()[0]['msg']}") from None
