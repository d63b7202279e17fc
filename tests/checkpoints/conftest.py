import os

import psycopg
import pytest

from agentserver.core import encryption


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
