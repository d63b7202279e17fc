"""Running `@langchain/langgraph-ui`, if it is installed. Nothing is ever downloaded."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

from agentserver.project.env import ConfigError
from agentserver.protocols.ui.sources import Sources

Files = dict[str, str]
"""The text of each file of a bundle, by name."""

_TIMEOUT_SECONDS = 300


class NoBundler(ConfigError):
    """Node.js or the bundler is not installed."""


def bundle(sources: Sources) -> dict[str, Files]:
    program = _program(sources)
    for key, entry in sources.entries.items():
        if not (sources.root / entry).exists():
            raise ConfigError(f"ui.{key}: there is no file {sources.root / entry}")
    with TemporaryDirectory(prefix="agentserver-ui-") as output:
        _run([program, "build", "--output", output], sources)
        return {key: _read(Path(output, "public", key)) for key in sources.entries}


def _program(sources: Sources) -> str:
    """Find the bundler in the nearest `node_modules`, as Node would, and then on PATH."""
    if not shutil.which("node"):
        raise NoBundler("Node.js is not on PATH")
    above = [
        place for entry in sources.entries.values() for place in (sources.root / entry).parents
    ]
    places = [*(str(place / "node_modules/.bin") for place in above), *os.get_exec_path()]
    if program := shutil.which("langgraphjs-ui", path=os.pathsep.join(places)):
        return program
    raise NoBundler(
        f"the bundler is missing: `npm install @langchain/langgraph-ui` in {sources.root}"
    )


def _run(command: list[str], sources: Sources) -> None:
    variables = {
        "LANGGRAPH_UI": json.dumps(sources.entries),
        "LANGGRAPH_UI_CONFIG": json.dumps({"shared": sources.shared}),
    }
    try:
        subprocess.run(
            command,
            cwd=sources.root,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            check=True,
        )
    except subprocess.CalledProcessError as error:
        # What follows the bundler's own report is Node's stack trace.
        report = error.stderr.decode(errors="replace").partition("\n    at ")[0].strip()
        raise ConfigError(f"ui: the components cannot be bundled:\n{report}") from None
    except (subprocess.TimeoutExpired, OSError) as error:
        raise ConfigError(f"ui: the components cannot be bundled: {error}") from None


def _read(directory: Path) -> Files:
    return {path.name: path.read_text("utf-8") for path in sorted(directory.iterdir())}
