"""The bundles that a process serves: saved in one file, and made again when sources change."""

import logging
from functools import cache
from pathlib import Path
from uuid import uuid4

from pydantic import BaseModel, ValidationError

from agentserver import project
from agentserver.project import env, http
from agentserver.protocols.ui import bundler
from agentserver.protocols.ui.bundler import Files, NoBundler
from agentserver.protocols.ui.sources import Sources

logger = logging.getLogger(__name__)


class Build(BaseModel):
    """The bundles by key, and the fingerprint of the sources that they were made from."""

    fingerprint: str = ""
    bundles: dict[str, Files] = {}


@cache
def current() -> dict[str, Files]:
    """The bundles to serve. An API process calls this as it starts, so no request waits."""
    sources = Sources.of(project.current())
    return load_or_build(sources) if sources.entries and not http.config().disable_ui else {}


def load_or_build(sources: Sources) -> dict[str, Files]:
    """The saved bundles, built again first if their sources have changed."""
    saved = _saved(sources)
    if saved.fingerprint == sources.fingerprint():
        return saved.bundles
    try:
        build = make(sources)
    except NoBundler as reason:
        return _stale_bundles(saved, sources, reason)
    try:
        save(build, sources)
    except OSError as error:
        logger.warning("ui: each start will bundle again, as the build cannot be saved: %s", error)
    return build.bundles


def make(sources: Sources) -> Build:
    logger.info("ui: bundling %s", ", ".join(sources.entries))
    return Build(fingerprint=sources.fingerprint(), bundles=bundler.bundle(sources))


def save(build: Build, sources: Sources) -> Path:
    """Write a build atomically, since several processes may start at once."""
    path = _path(sources)
    if not path.parent.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_name(".gitignore").write_text("*\n")
    draft = path.with_name(f".{uuid4().hex}")
    draft.write_text(build.model_dump_json(), "utf-8")
    return draft.replace(path)


def _saved(sources: Sources) -> Build:
    try:
        return Build.model_validate_json(_path(sources).read_bytes())
    except (OSError, ValidationError):
        return Build()


def _path(sources: Sources) -> Path:
    return sources.root / env.text("AGENTSERVER_UI_DIR", ".agentserver-ui") / "ui.build"


def _stale_bundles(saved: Build, sources: Sources, reason: NoBundler) -> dict[str, Files]:
    """With no bundler, fall back on the saved bundles, and warn of each."""
    for key in sources.entries:
        outcome = (
            "is served from a build of other sources" if key in saved.bundles else "is not served"
        )
        logger.warning("ui.%s %s, since %s", key, outcome, reason)
    return {key: files for key, files in saved.bundles.items() if key in sources.entries}
