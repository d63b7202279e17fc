"""Starts PostgreSQL, Valkey and Django before any test module is imported."""

from contextlib import ExitStack
from uuid import uuid4

import httpx
import psycopg
import pytest
from langgraph_sdk import get_sync_client

from tests.harness import CONFORMANCE_CONFIG, Deployment, process, session

collect_ignore_glob = ["*/app/*"]
pytest_plugins = ["tests.console.support"]


def pytest_configure(config):
    if not config.option.help:
        stack = ExitStack()
        config.add_cleanup(stack.close)
        stack.enter_context(session.running())


def pytest_runtest_logstart():
    process.begin_test()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        report.sections.extend(process.logs_of_this_test())
    return report


@pytest.fixture(scope="session")
def shared_deployment():
    """Serves the conformance app with ten slots. Tests must leave its processes running."""
    with Deployment(CONFORMANCE_CONFIG) as deployment:
        deployment.start(jobs=10)
        yield deployment


@pytest.fixture(scope="session")
def url(shared_deployment):
    """Override this to point `client`, `http` and `thread_id` at another deployment."""
    return shared_deployment.url


@pytest.fixture
def client(url):
    with get_sync_client(url=url, api_key=None, timeout=60) as sdk:
        yield sdk


@pytest.fixture
def http(url):
    with httpx.Client(base_url=url, timeout=60) as raw:
        yield raw


@pytest.fixture
def thread_id(client):
    return client.threads.create()["thread_id"]


@pytest.fixture
def source_uri():
    """An empty database, for what an import reads."""
    name = f"source_{uuid4().hex}"
    with psycopg.connect(session.shared_postgres().uri, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    yield session.shared_postgres().uri_of(name)
    session.drop_database(name)
