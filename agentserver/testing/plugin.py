"""The pytest plugin: fixtures that serve the project once, and give each test clean data."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from agentserver.testing.server import ProjectServer, ServerFailed

if TYPE_CHECKING:
    from langgraph_sdk.client import LangGraphClient, SyncLangGraphClient


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("agentserver_config", "The project's langgraph.json.", type="paths")


@pytest.fixture(scope="session")
def agentserver_config(request: pytest.FixtureRequest) -> Path:
    """The config to serve: the one that the ini option names, or else the nearest to the tests."""
    if named := request.config.getini("agentserver_config"):
        return named[0]
    tests = request.session.items
    # None names it if they all ask with `getfixturevalue`.
    asking = [each for each in tests if request.fixturename in getattr(each, "fixturenames", ())]
    places = {each.path.parent for each in asking or tests}
    configs = sorted(set(filter(None, map(_nearest_config, places))))
    if not configs:
        pytest.fail(
            "There is no langgraph.json beside or above the tests. "
            "Name one with the ini option agentserver_config.",
            pytrace=False,
        )
    if len(configs) > 1:
        pytest.fail(
            f"These tests belong to several projects: {', '.join(map(str, configs))}. "
            "Run pytest once for each, or name one with the ini option agentserver_config.",
            pytrace=False,
        )
    return configs[0]


def _nearest_config(place: Path) -> Path | None:
    configs = (directory / "langgraph.json" for directory in (place, *place.parents))
    return next(filter(Path.is_file, configs), None)


@pytest.fixture(scope="session")
def agentserver_env() -> dict[str, str]:
    """Variables for the server, which win over the config's. Override this to give some."""
    return {}


@pytest.fixture(scope="session")
def agentserver_session(
    agentserver_config: Path, agentserver_env: dict[str, str]
) -> Iterator[ProjectServer]:
    """The server, started once for the whole test run. Its data is not reset."""
    try:
        with ProjectServer(agentserver_config, agentserver_env) as server:
            yield server
    except ServerFailed as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None


@pytest.fixture
def agentserver(agentserver_session: ProjectServer) -> Iterator[ProjectServer]:
    """The server, with clean data. If the test fails, the report has the server's log."""
    agentserver_session.reset()
    agentserver_session.take_log()
    yield agentserver_session
    agentserver_session.reset()  # A run or a cron that is left must not go on calling models.
    print(agentserver_session.take_log(), end="")


@pytest.fixture
def agentserver_client(agentserver: ProjectServer) -> "SyncLangGraphClient":
    """A sync client of the SDK, with no credentials."""
    return agentserver.client()


@pytest.fixture
def agentserver_async_client(agentserver: ProjectServer) -> "LangGraphClient":
    """An async client of the SDK, with no credentials."""
    return agentserver.async_client()
