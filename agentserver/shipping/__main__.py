"""Install the `dependencies` of a project with pip. The repository's own Dockerfile runs this."""

import subprocess
import sys

from agentserver import project
from agentserver.project.env import ConfigError
from agentserver.shipping import paths, python

_UNUSED_KEYS = ("python_version", "node_version", "dockerfile_lines", "pip_config_file", "source")


def install() -> int:
    current = project.read_project(project.config_path())
    packages = python.Packages(current.root)
    python.add_dependencies(packages, current, [current.root, *current.dependency_dirs])
    for key in filter(current.document.get, _UNUSED_KEYS):
        packages.warnings.append(f"{key} has effect only with `agentserver dockerfile`")
    for warning in packages.warnings:
        print(f"Warning: {warning}.", file=sys.stderr)
    steps, arguments = python.unlocked_arguments(packages, uses_uv=False)
    steps += [
        f"python -m pip install --requirement {paths.quoted(each, current.root)}"
        for each in packages.hashed
    ]
    if arguments:
        steps.append(" ".join(["python -m pip install", *arguments]))
    script = " && ".join([f"mkdir {python.SCRATCH}", *steps, f"rm -r {python.SCRATCH}"])
    return subprocess.run(script, shell=True, cwd=current.root).returncode


if __name__ == "__main__":
    try:
        sys.exit(install())
    except ConfigError as error:
        sys.exit(f"agentserver: {error}")
