"""Paths such as `values.messages[-1].content`, for the `extract` option of a search."""

import re
from typing import Any

ROOTS = ("values", "metadata", "config", "interrupts")

Path = list[str | int]

_STEP = re.compile(r"\.([^.\[\]]+)|\[(-?[0-9]{1,9})\]")


def parsed(text: str) -> Path | None:
    dotted = f".{text}"
    path: Path = [key or int(index) for key, index in _STEP.findall(dotted)]
    return path if path and path[0] in ROOTS and not _STEP.sub("", dotted) else None


def followed(value: Any, path: Path) -> Any:
    for step in path:
        if isinstance(step, int) and isinstance(value, list) and -len(value) <= step < len(value):
            value = value[step]
        elif isinstance(step, str) and isinstance(value, dict):
            value = value.get(step)
        else:
            return None
    return value
