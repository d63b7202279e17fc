"""The variables in which an image built by the LangGraph CLI holds the config's sections."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from agentserver.project.env import ConfigError

GRAPHS = "LANGSERVE_GRAPHS"
OF_SECTION = {
    "graphs": GRAPHS,
    **{
        key: f"LANGGRAPH_{key.upper()}"
        for key in (
            *("auth", "checkpointer", "encryption", "http", "priority", "store"),
            *("ui", "ui_config", "webhooks"),
        )
    },
}


def sections(environ: Mapping[str, str]) -> dict[str, Any]:
    """The sections that these variables give. An empty one gives none, so it removes no guard."""
    found = {key: _parsed(name, environ.get(name, "")) for key, name in OF_SECTION.items()}
    return {key: section for key, section in found.items() if section}


def import_roots(references: Iterable[str], root: Path) -> list[Path]:
    """Where to import graphs from that lie outside `root`, since an image lists no dependencies."""
    roots = []
    for reference in references:
        file = Path(reference.strip().rpartition(":")[0])
        if file.is_absolute() and file.suffix == ".py" and file.is_file():
            directory = file.resolve().parent
            while (directory / "__init__.py").exists() and directory.name.isidentifier():
                directory = directory.parent
            if not file.resolve().is_relative_to(root):
                roots.append(directory)
    return list(dict.fromkeys(roots))


def without_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build a JSON object, and refuse one that gives a key two values."""
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) is not value and found[key] != value:
            raise ValueError(f"the key {key!r} is given twice")
    return found


def _parsed(name: str, text: str) -> dict[str, Any] | None:
    """A variable's object. It may hold a secret, so no error quotes it."""
    text = text.strip()
    if text[:1] == text[-1:] == "'":  # `docker run --env-file` keeps a Dockerfile's quotes.
        text = text[1:-1]
    try:
        section = json.loads(text or "null", object_pairs_hook=without_duplicate_keys)
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{name} is not valid JSON: {error}") from None
    if not isinstance(section, dict | None):
        raise ConfigError(f"{name} must be a JSON object, as that section of langgraph.json is")
    return section
