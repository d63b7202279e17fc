"""The keys of `langgraph.json` that describe its image."""

import re
import sys
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ValidationError

from agentserver.project import Project, Section, StrictSection
from agentserver.project.env import ConfigError
from agentserver.project.javascript import OLDEST_NODE

_SECRET_NAME = re.compile(r"KEY|SECRET|TOKEN|PASSWORD", re.IGNORECASE)


def _python_version(written: Any) -> str:
    found = re.fullmatch(r"3\.(\d+)(\.\d+)?", str(written).strip())
    if not found or int(found[1]) < 11:
        raise ValueError(f'expected "3.11" or a newer version, not {written!r}')
    return found[0]


def _node_version(written: Any) -> str:
    found = re.fullmatch(r"v?((\d+)(\.\d+){0,2})(\.x)?", str(written).strip())
    if not found or int(found[2]) < OLDEST_NODE[0]:
        raise ValueError(f'expected "{OLDEST_NODE[0]}" or a newer version, not {written!r}')
    return found[1]


class Source(StrictSection):
    """The uv project or workspace whose lock file is installed."""

    kind: Literal["uv"]
    root: str = "."
    package: str | None = None


class ImageConfig(Section):
    python_version: Annotated[str, BeforeValidator(_python_version)] = "{}.{}".format(
        *sys.version_info
    )
    node_version: Annotated[str, BeforeValidator(_node_version)] | None = None
    image_distro: str = "debian"
    dockerfile_lines: list[str] = []
    pip_config_file: str | None = None
    pip_installer: Literal["auto", "pip", "uv"] = "auto"
    keep_pkg_tools: bool | list[str] = True
    source: Source | None = None

    @property
    def uses_uv(self) -> bool:
        return self.pip_installer != "pip" and not self.pip_config_file


def read(project: Project) -> ImageConfig:
    try:
        config = ImageConfig.model_validate(project.document)
    except ValidationError as error:
        first = error.errors()[0]
        key, reason = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
        raise ConfigError(f"{project.path}: {key}: {reason}") from None
    if config.pip_config_file and config.pip_installer == "uv":
        raise ConfigError(
            f'{project.path}: uv does not read pip_config_file. Set pip_installer to "pip".'
        )
    return config


def warnings(project: Project, config: ImageConfig) -> Iterator[str]:
    """What the config asks for and the image will not do, and what it would give away."""
    for key in ("base_image", "api_version", "_INTERNAL_docker_tag"):
        if project.document.get(key):
            yield f"{key} has no effect: the image is Python's own, with this server in it"
    if config.image_distro not in ("debian", "bookworm"):
        yield (
            f"image_distro {config.image_distro!r} has no effect: the image is Debian, "
            "so dockerfile_lines must use apt-get"
        )
    kept = config.keep_pkg_tools
    if kept is False or (isinstance(kept, list) and "pip" not in kept):
        yield "keep_pkg_tools has no effect: no packaging tool is removed from the image"
    if not project.env_file and (names := list(filter(_SECRET_NAME.search, project.env))):
        yield (
            f"env: {project.path.name} goes into the image, and with it {', '.join(names)}. "
            "Keep secrets in an env file"
        )
