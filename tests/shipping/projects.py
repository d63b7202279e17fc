"""Small projects on disk, and running `agentserver dockerfile` in them."""

import json
import subprocess
import sys

from tests.harness import clean_environ

GRAPH = {"graphs": {"agent": "./agent.py:graph"}}


def write(folder, files):
    """A dict is written as JSON."""
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


def project(folder, config=None, files=None):
    """Its graph fails if it is imported."""
    own = {"langgraph.json": GRAPH | (config or {}), "agent.py": "raise SystemExit('imported')"}
    return write(folder, own | (files or {}))


def manifest(name, *dependencies, more=""):
    listed = json.dumps(dependencies)
    return f'[project]\nname = "{name}"\nversion = "1"\ndependencies = {listed}\n{more}'


def dockerfile(folder, *flags):
    command = [sys.executable, "-P", "-m", "agentserver", "dockerfile", *flags]
    return subprocess.run(command, cwd=folder, env=clean_environ(), capture_output=True, text=True)


def instructions(folder):
    """The Dockerfile's instructions, each on one line."""
    lines = (folder / "Dockerfile").read_text().replace("\\\n", "").splitlines()
    return [" ".join(line.split()) for line in lines if line and not line.startswith("#")]
