import json

import pytest

from tests.providers.mock import MockProvider
from tests.providers.support import AGENTS, agents_served


@pytest.fixture(scope="session")
def provider():
    with MockProvider() as mock:
        yield mock


@pytest.fixture(scope="session")
def provider_deployment(provider):
    with agents_served(provider) as started:
        yield started


@pytest.fixture
def url(provider_deployment):
    return provider_deployment.url


@pytest.fixture(params=AGENTS)
def agent(request):
    return request.param


@pytest.fixture
def configure(tmp_path, monkeypatch):
    """Gives this process a config with these sections."""
    # Late, since Django is not set up when this file is imported.
    from agentserver import project
    from runs.execution import replies
    from runs.queue import limits
    from runs.steps import prices

    def forget():
        for cached in (prices.config, prices._own_price, limits.config, replies.config):
            cached.cache_clear()

    def configure(**sections):
        path = tmp_path / "langgraph.json"
        path.write_text(json.dumps({"graphs": {"agent": "./a.py:graph"}} | sections))
        monkeypatch.setattr(project, "current", lambda: project.read_project(path))
        forget()

    configure()
    yield configure
    forget()
