"""Fetching `tsx` for a JavaScript project that has none, so that `dev` need not change it."""

import subprocess
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from agentserver.embedded.errors import EmbeddedError
from agentserver.embedded.programs import cache_dir
from agentserver.embedded.supervisor import say
from agentserver.project import javascript
from agentserver.project.config import Project

TSX = "tsx@4.23.16"


def variables(project: Project) -> dict[str, str]:
    """What the server's processes need to find the loader. It is fetched if need be."""
    if not any(javascript.references(project)):
        return {}
    javascript.node(project)
    if javascript.find_loader(project):
        return {}
    if not (directory := cache_dir() / TSX.replace("@", "-")).exists():
        _fetch(project, directory)
    return {javascript.LOADER_VARIABLE: str(directory)}


def _fetch(project: Project, directory: Path) -> None:
    say(f"Fetching {TSX} with npm into {directory}")
    directory.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
    # Beside it and then renamed, so that half an install is never taken for a whole one.
    with TemporaryDirectory(dir=directory.parent) as scratch:
        (fetched := Path(scratch, "tsx")).mkdir()
        quiet = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
        try:
            command = ["npm", "install", "--prefix", str(fetched), *quiet, TSX]
            subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
            with suppress(OSError):  # Another `dev` has been quicker.
                fetched.rename(directory)
        except (OSError, subprocess.CalledProcessError):
            advice = javascript.install_advice(project, project.path, "tsx")
            raise EmbeddedError(f"Could not fetch tsx, which loads TypeScript. {advice}") from None
