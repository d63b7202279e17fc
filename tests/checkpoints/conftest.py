import os
from urllib.parse import quote
from uuid import uuid4

import psycopg
import pytest
from pymongo import MongoClient

from agentserver import project
from agentserver.db import encryption
from agentserver.embedded.child import Child
from agentserver.embedded.programs import fetched
from agentserver.runtime import backends
from tests.checkpoints.projects import config_with
from tests.harness import scratch_dir
from threads.checkpoints import config


@pytest.fixture
def sql():
    """A connection of its own to the database that this process's savers use."""
    with psycopg.connect(os.environ["DATABASE_URI"], autocommit=True) as connection:
        yield connection


@pytest.fixture
def use_keys(monkeypatch):
    def use(key="", fallback="", legacy=""):
        for name, value in {"KEY": key, "FALLBACK_KEYS": fallback, "LEGACY_KEY": legacy}.items():
            monkeypatch.setenv(f"LANGGRAPH_AES_{name}", value)
        encryption.keys.cache_clear()

    yield use
    encryption.keys.cache_clear()


@pytest.fixture(scope="session")
def mongo_server():
    """The address of a real MongoDB, on a socket of its own."""
    program, data = fetched("mongodb-8", ["mongodb 8.0.*"]) / "bin/mongod", scratch_dir()
    socket = data / "mongo.sock"
    options = ["--dbpath", data, "--bind_ip", socket, "--nounixsocket", "--logpath", data / "log"]
    server = Child([program, *options, "--wiredTigerCacheSizeGB", "0.25"])
    try:
        address = f"mongodb://{quote(str(socket), safe='')}"
        with MongoClient(address, serverSelectionTimeoutMS=120_000) as client:
            client.admin.command("ping")
        yield address
    finally:
        server.kill()


@pytest.fixture
def mongo_uri(mongo_server):
    return f"{mongo_server}/test_{uuid4().hex}"


@pytest.fixture
def configure(monkeypatch):
    """Gives this process another `checkpointer` section and variables, for one test."""

    def forget():
        for cached in (config.section, config.backend, config.deferred_deletion, encryption.keys):
            cached.cache_clear()

    def apply(section=None, **variables):
        changed = project.read_project(config_with(checkpointer=section))
        monkeypatch.setattr(project, "current", lambda: changed)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        forget()

    monkeypatch.setattr(backends.installed, "checkpointer", backends.checkpointer())
    yield apply
    monkeypatch.undo()
    forget()
