"""Log lines that carry the ids of the request, thread and run that they belong to."""

import logging
import sys
from collections.abc import Mapping
from contextvars import ContextVar
from datetime import UTC, datetime
from types import MappingProxyType
from typing import Any

import orjson

from agentserver.project import env

ids: ContextVar[Mapping[str, str]] = ContextVar("ids", default=MappingProxyType({}))

_COLOURS = {"WARNING": 33, "ERROR": 31, "CRITICAL": 31}
_OTHER_LEVELS = {"TRACE": logging.DEBUG, "VERBOSE": logging.DEBUG}


def level() -> int:
    """The level that LOG_LEVEL names, which is often written for the app's own logging library."""
    name = env.text("LOG_LEVEL", "INFO").upper()
    if name.isdecimal():
        return int(name)
    levels = logging.getLevelNamesMapping() | _OTHER_LEVELS
    if name not in levels:
        env.ignore("LOG_LEVEL", "DEBUG, INFO, WARNING, ERROR or a number")
    return levels.get(name, logging.INFO)


def formatter() -> logging.Formatter:
    if env.shared_flag("LOG_JSON"):
        return _JsonLines()
    return _Text(colour=env.shared_flag("LOG_COLOR", True) and sys.stderr.isatty())


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    return {**ids.get(), **getattr(record, "fields", {})}


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        from agentserver.encoding import dumps

        line = {
            "timestamp": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_fields(record),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return dumps(line).decode()


class _Text(logging.Formatter):
    def __init__(self, *, colour: bool) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")
        self._colours = _COLOURS if colour else {}

    def formatMessage(self, record: logging.LogRecord) -> str:
        # As JSON, so that a value from a client cannot begin a line of its own.
        pairs = (
            f" {name}={orjson.dumps(value).decode()}" for name, value in _fields(record).items()
        )
        line = super().formatMessage(record) + "".join(pairs)
        code = self._colours.get(record.levelname)
        return f"\x1b[{code}m{line}\x1b[0m" if code else line
