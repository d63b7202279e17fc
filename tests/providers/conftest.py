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
