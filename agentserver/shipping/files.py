"""The text of the Dockerfile, the ignore file and the Compose file."""

import json
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agentserver.embedded.loader import TSX
from agentserver.project.javascript import LOADER_VARIABLE
from agentserver.shipping import paths, python
from agentserver.shipping.image import Image

_USER = 10001  # A number, so that Kubernetes can tell that it is not root.
_DEFAULT_NODE = "22"
_LEFT_OUT = (
    *(".env*", "*.env", ".netrc", ".npmrc", ".pypirc", ".git"),
    *(".venv*", "venv", "node_modules", "__pycache__", ".mypy_cache", ".pytest_cache"),
    *(".ruff_cache", ".agentserver", ".agentserver-ui", ".langgraph_api"),
)


def dockerfile(image: Image, server: str, extras: list[str]) -> str:
    project, config = image.project, image.config
    variant = "slim-bookworm" if config.image_distro == "bookworm" else "slim"
    has_node = image.node.has_scripts or image.node.has_ui or config.node_version
    node_version = (config.node_version or _DEFAULT_NODE) if has_node else None
    parts = [
        f"# Written by `agentserver dockerfile`. Build it from this folder:\n"
        f"#   {image.build_command(project.root)}",
        node_version and f"FROM node:{node_version}-{variant} AS node",
        f"FROM python:{config.python_version}-{variant}\n"
        "ENV PYTHONUNBUFFERED=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore\n"
        f"RUN useradd --uid {_USER} --create-home agentserver",
        _system_packages(image, node_version),
        node_version and _node(),
        config.dockerfile_lines
        and "\n".join(["# From dockerfile_lines.", *config.dockerfile_lines, "USER root"]),
        image.node.has_scripts and _loader(image),
        "\n".join(_copies(image)),
        image.node.commands and _run(image.node.commands, *_npm_mounts(image)),
        _python_packages(image, server, extras),
        f'USER {_USER}\nENV AGENTSERVER_CONFIG="{image.inside(project.path)}"',
        image.node.has_ui and "RUN agentserver buildui",
        'EXPOSE 2024\nENTRYPOINT ["agentserver"]\nCMD ["api", "--host", "0.0.0.0"]',
    ]
    return "\n\n".join(part for part in parts if isinstance(part, str)) + "\n"


def _system_packages(image: Image, node_version: str | None) -> str | None:
    names = ["git"] if image.python.needs_git or image.node.needs_git else []
    if node_version and int(node_version.partition(".")[0]) >= 25:
        names.append("libatomic1")
    install = f"apt-get install --yes --no-install-recommends {' '.join(names)}"
    return _run(["apt-get update", install, "rm -r /var/lib/apt/lists/*"]) if names else None


def _node() -> str:
    npm = "/usr/local/lib/node_modules/npm"
    links = [f"ln -s {npm}/bin/{name}-cli.js /usr/local/bin/{name}" for name in ("npm", "npx")]
    copies = [f"COPY --from=node {path} {path}" for path in ("/usr/local/bin/node", npm)]
    return "\n".join([*copies, _run(links)])


def _loader(image: Image) -> str:
    install = _run([f"npm install --prefix /opt/tsx --ignore-scripts {TSX}"], *_npm_mounts(image))
    purpose = "# It loads TypeScript, unless the project has a tsx of its own."
    return f"{purpose}\n{install}\nENV {LOADER_VARIABLE}=/opt/tsx"


def _copies(image: Image) -> Iterator[str]:
    for path in image.copied:
        pair = [paths.relative(path, image.context), str(image.inside(path))]
        yield f"COPY --chown={_USER}:{_USER} {json.dumps(pair, ensure_ascii=False)}"
    yield f'WORKDIR "{image.inside(image.project.root)}"'
    if (name := image.ignore_file.name) != ".dockerignore":
        problem = shlex.quote(f"{name} was not applied. Name it with --ignorefile.")
        yield "# A builder that does not read this file would let secrets into the image."
        yield f"RUN test ! -e {name} || {{ echo {problem}; exit 1; }}"


def _npm_mounts(image: Image) -> list[str]:
    secret = "type=secret,id=npmrc,target=/root/.npmrc,required=true"
    return ["type=cache,target=/root/.npm", *([secret] if "npmrc" in image.secrets else [])]


def _python_packages(image: Image, server: str, extras: list[str]) -> str:
    steps = python.commands(image.python, server, extras, uses_uv=image.config.uses_uv)
    mounts = ["type=cache,target=/root/.cache"]
    if "pip_config" in image.secrets:
        mounts.append("type=secret,id=pip_config,required=true")
        steps.insert(0, "export PIP_CONFIG_FILE=/run/secrets/pip_config")
    purpose = "# The project's packages come first, and the server must fit their versions."
    return f"{purpose}\n{_run(steps, *mounts)}"


def _run(commands: list[str], *mounts: str) -> str:
    lines = [*(f"--mount={mount}" for mount in mounts), " \\\n    && ".join(commands)]
    return "RUN " + " \\\n    ".join(lines)


def dockerignore(image: Image) -> str:
    """Patterns for what is usually private or made locally, and this project's own such paths."""
    private = [image.project.env_file, *image.secrets.values(), image.ignore_file]
    named = [
        paths.relative(path, image.context)
        for path in (*private, *_environments(image.copied))
        if path and path.is_relative_to(image.context)
    ]
    # The slash keeps a name that begins with # or ! from being read as a comment or an exception.
    lines = [*(f"**/{pattern}" for pattern in _LEFT_OUT), *(f"/{name}" for name in named)]
    return "\n".join(["# Written by `agentserver dockerfile`.", *lines, ""])


def _environments(folders: list[Path]) -> Iterator[Path]:
    """Virtual environments and the data of `dev`, under whatever names they have."""
    for top in folders:
        for folder, children, names in os.walk(top):
            if {"pyvenv.cfg", "PG_VERSION"} & set(names) or "conda-meta" in children:
                children.clear()
                yield Path(folder)
            children[:] = sorted(
                name for name in children if not any(map(Path(name).match, _LEFT_OUT))
            )


def compose(image: Image) -> str:
    root = image.project.root
    build: dict[str, Any] = {
        "context": paths.argument(image.context, root),
        "dockerfile": paths.relative(root / "Dockerfile", image.context),
    }
    secrets = {name: {"file": paths.argument(file, root)} for name, file in image.secrets.items()}
    if secrets:
        build["secrets"] = list(secrets)
    env_file = paths.argument(image.project.env_file or root / ".env", root)
    values = {"build": build, "env_file": [{"path": env_file, "required": False}]}
    text = Path(__file__).with_name("compose.yaml").read_text()
    for key, value in values.items():
        text = text.replace(f"  {key}:\n", f"  {key}: {json.dumps(value, ensure_ascii=False)}\n")
    return text + (f"\nsecrets: {json.dumps(secrets, ensure_ascii=False)}\n" if secrets else "")
