"""Exceptions as data, with the frames of the project's own code marked."""

import re
import sysconfig
import traceback
from functools import lru_cache
from pathlib import Path

from agentserver import project
from agentserver.encoding import Json, storable
from agentserver.node.errors import JavaScriptError

_MOST_EXCEPTIONS = 5
_FRAMES_AT_EACH_END = 50
_LONGEST_MESSAGE = 1000
_LONGEST_LINE = 300

_OF_THE_SERVER = [
    Path(__file__).resolve().parents[2] / name
    for name in ("agentserver", "assistants", "crons", "runs", "threads", "webhooks")
]
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()
_INSTALLED = re.compile(r"/(?:site|dist)-packages/([^/.]+)")


def described(error: BaseException) -> Json:
    """An exception's class, and the start of its message."""
    try:
        message = storable(str(error)[:_LONGEST_MESSAGE])
    except Exception:  # Its `__str__` is the user's code.
        message = ""
    return {"error": type(error).__name__, "message": message}


def of(error: BaseException) -> list[Json]:
    """The exception and then its causes. Each has its frames, innermost first, without values."""
    chain: dict[int, Json] = {}
    upcoming = [error]
    while upcoming and len(chain) < _MOST_EXCEPTIONS:
        if id(current := upcoming.pop(0)) not in chain:
            chain[id(current)] = {**described(current), "frames": _frames(current)}
            upcoming += _causes(current)
    return list(chain.values())


def _causes(error: BaseException) -> list[BaseException]:
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    cause = error.__cause__ if error.__suppress_context__ else error.__context__
    return [*members, *([] if cause is None else [cause])]


def _frames(error: BaseException) -> list[Json]:
    frames = list(reversed(traceback.extract_tb(error.__traceback__)))
    if isinstance(error, JavaScriptError):
        frames = error.frames
    del frames[_FRAMES_AT_EACH_END:-_FRAMES_AT_EACH_END]
    return [
        {
            "file": frame.filename,
            "line": frame.lineno,
            "function": frame.name,
            "code": (frame.line or "")[:_LONGEST_LINE],
            "own": _is_the_projects(frame.filename),
        }
        for frame in frames
    ]


@lru_cache(maxsize=1024)
def _is_the_projects(filename: str) -> bool:
    """An installed package is the project's if the config names a graph in it."""
    path = Path(filename).resolve()
    if filename.startswith("<") or any(map(path.is_relative_to, _OF_THE_SERVER)):
        return False
    if "node_modules" in path.parts:
        return False
    if installed := _INSTALLED.search(path.as_posix()):
        entries = project.current().graphs.values()
        return any(re.match(rf"{re.escape(installed[1])}[.:]", each.path) for each in entries)
    return not path.is_relative_to(_STANDARD_LIBRARY)
