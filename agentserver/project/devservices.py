"""How other commands find the services that a running `agentserver dev` has embedded."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from dotenv import dotenv_values

from agentserver.project.addresses import POSTGRES, REDIS, Address, ServiceKind
from agentserver.project.config import ORIGINAL_ENVIRON, config_path

FILE_NAME = "services.env"
USUAL_DIR = ".agentserver"
DATA_DIR = "AGENTSERVER_DATA_DIR"
FOR_TESTS = "AGENTSERVER_DEV_FOR_TESTS"

pinned = {
    name: ORIGINAL_ENVIRON[name]
    for name in (POSTGRES.ours, REDIS.ours, "AGENTSERVER_PUBLIC_URL")
    if ORIGINAL_ENVIRON.get(FOR_TESTS)
}
"""The addresses that a test run has chosen, and that the project's code must not change."""


def default_data_dir() -> Path:
    """The directory that `--data-dir` or its variable names, or else the one beside the config."""
    return Path(os.environ.get(DATA_DIR) or config_path().parent / USUAL_DIR)


@contextmanager
def publish(data_dir: Path, uris: Mapping[str, str]) -> Iterator[None]:
    """Write the services' URIs to a file in the data directory, until the block ends."""
    file = data_dir / FILE_NAME
    file.write_text("".join(f"{name}={uri}\n" for name, uri in uris.items()))
    try:
        yield
    finally:
        file.unlink(missing_ok=True)


def restore_test_addresses() -> None:
    """Undo a project's `load_dotenv(override=True)`, or tests would erase a real server's data."""
    os.environ.update(pinned)


def self_url() -> str:
    """Where the server reaches its own API. Under test, no code of the project's can change it."""
    environ = ORIGINAL_ENVIRON if ORIGINAL_ENVIRON.get(FOR_TESTS) else os.environ
    return environ.get("AGENTSERVER_SELF_URL", "").strip()


def address(kind: ServiceKind) -> Address:
    """The server that the environment names, or else the one that `dev` has embedded."""
    embedded = dotenv_values(default_data_dir() / FILE_NAME).get(kind.ours)
    given = kind.find(os.environ, lenient=bool(embedded))
    return Address(kind.ours, embedded) if embedded and not given.uri else given
