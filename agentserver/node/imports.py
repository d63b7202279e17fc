"""Importing the project's JavaScript at start-up, and saying why that failed."""

import asyncio
import re
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, TypeVar

from agentserver import project
from agentserver.encoding import Json
from agentserver.node.errors import JavaScriptError, NodeDied
from agentserver.project import javascript
from agentserver.project.env import ConfigError
from agentserver.project.javascript import Reference

T = TypeVar("T")

_MISSING = re.compile(r"Cannot find (?:package|module) '((?:@[\w.-]+/)?\w[\w.-]*)[^']*'")


def described(reference: Reference) -> Json:
    """The reference as `src/library.mts` takes it."""
    return {"file": str(reference.file), "name": reference.name}


def at_startup(reference: Reference, purpose: str, work: Coroutine[Any, Any, T]) -> T:
    """Wait for a call that imports a file. `purpose` says in errors which key named that."""
    current = project.current()
    where = f"{current.path}: {purpose}"
    if not reference.file.is_file():
        work.close()
        raise ConfigError(f"{where}: there is no file {reference.file}")
    try:
        return asyncio.run(work)
    except JavaScriptError as error:
        raise ConfigError(f"{where}: {_explained(error, reference.file)}") from None
    except NodeDied as error:
        raise ConfigError(f"{where}: {error} What it printed is above.") from None


def _explained(error: JavaScriptError, file: Path) -> str:
    current, kind = project.current(), type(error).__name__
    if missing := _MISSING.search(str(error)):
        advice = javascript.install_advice(current, file, missing[1])
        return f"the package {missing[1]} is not installed. {advice}"
    if kind == "WrongVersion":
        advice = javascript.install_advice(current, file, "@langchain/langgraph@1")
        return f"@langchain/langgraph 1.x is needed, and the project has {error}. {advice}"
    if kind == "SetupError":
        return str(error)
    ours = str(Path(__file__).parent)
    places = [
        f"\n  at {each.filename}:{each.lineno}"
        for each in error.frames
        if "/node_modules/" not in each.filename and not each.filename.startswith(ours)
    ]
    return f"{kind}: {error}{''.join(places)}"
