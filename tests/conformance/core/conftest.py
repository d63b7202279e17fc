"""Black-box tests of the wire API. AGENTSERVER_URL points them at any server of `app/`."""

import os

import pytest


@pytest.fixture(scope="session")
def url(request):
    return os.environ.get("AGENTSERVER_URL") or request.getfixturevalue("shared_deployment").url
