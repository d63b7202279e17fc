"""What can go wrong in Node, as Python exceptions."""

import re
from functools import lru_cache
from traceback import FrameSummary
from typing import Literal
from urllib.parse import unquote

from rest_framework.exceptions import APIException

from agentserver.encoding import Json

_FRAME = re.compile(r"^ +at (?:async )?(?:(.+?) \()?(?:file://)?(/.+?):(\d+):\d+\)?$", re.MULTILINE)


class JavaScriptError(Exception):
    """Something that the project's code threw. Each name has a subclass of that name."""

    stack = ""

    @property
    def frames(self) -> list[FrameSummary]:
        """The places in its stack, innermost first. Those of TypeScript are in the source."""
        return [
            FrameSummary(unquote(file), int(line), function or "<anonymous>")
            for function, file, line in _FRAME.findall(self.stack)
        ]


class NodeDied(APIException):
    """The Node process ended during a call. A request that needed it may be sent again."""

    status_code = 503

    def __init__(self, how: str, cause: Literal["crash", "stall", "other"], company: int) -> None:
        super().__init__(f"The Node process {how}.")
        self.how, self.cause = how, cause
        self.company = company
        """How many other runs were executing in it."""


class Refusal(Exception):
    """An answer to Node that the project's code may catch. Any other error ends the whole call."""

    def __init__(self, error: Exception) -> None:
        self.described = {"name": type(error).__name__, "message": str(error)}


def thrown(described: Json) -> JavaScriptError:
    """The exception for what `describeError` made."""
    error = _named(re.sub(r"[^\w$]", "_", described["name"][:100], flags=re.ASCII))(
        described["message"]
    )
    error.stack = described.get("stack", "")
    if places := [line for line in error.stack.splitlines() if re.match(" +at ", line)]:
        error.add_note("\n".join(places))
    error.__cause__ = thrown(cause) if (cause := described.get("cause")) else None
    return error


@lru_cache(maxsize=256)
def _named(name: str) -> type[JavaScriptError]:
    return type(name, (JavaScriptError,), {"__module__": "builtins"})
