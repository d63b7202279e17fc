from functools import cache

import pytest

from tests.console.support import Staff


@pytest.fixture(scope="session")
def deployment(admin_deployment):
    return admin_deployment


@pytest.fixture
def url(deployment):
    return deployment.url


@pytest.fixture(scope="session")
def staff(deployment):
    return cache(lambda name: Staff(deployment, name))


@pytest.fixture
def operator(staff):
    return staff("olivia")


@pytest.fixture
def auditor(staff):
    return staff("audrey")
