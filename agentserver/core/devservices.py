"""How other commands find the services that a running `agentserver dev` has embedded."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from dotenv import dotenv_values

from agentserver.core.project import config_path

FILE_NAME = "services.env"


def default_data_dir() -> Path:
    return config_path().parent / ".agentserver"


@contextmanager
def published(data_dir: Path, uris: Mapping[str, str]) -> Iterator[None]:
    file = data_dir / FILE_NAME
    file.write_text("".join(f"{name}={uri}\n" for name, uri in uris.items()))
    try:
        yield
    finally:
        file.unlink(missing_ok=True)


def uri(variable: str) -> str:
    """The address that `dev` published for this project, or "" if there is none."""
    return dotenv_values(default_data_dir() / FILE_NAME).get(variable) or ""
