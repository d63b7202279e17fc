import os
import sys

import psutil
import psycopg
import pytest
from redis import Redis

from agentserver.embedded import EmbeddedError, EmbeddedServices
from tests.harness import Process, clean_environ, eventually, scratch_dir
from tests.harness.dev import descendants, is_alive


def query(services, statement):
    with psycopg.connect(services.postgres.uri, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchone() if cursor.description else None


@pytest.fixture(scope="module")
def data_dir():
    """Too long for a socket's address, oddly named, and under a directory closed to others."""
    return scratch_dir() / ("a project, été & co?" * 6) / "data"


def test_data_is_kept_across_restarts(data_dir):
    with EmbeddedServices(data_dir) as services, Redis.from_url(services.valkey.uri) as redis:
        query(services, "CREATE EXTENSION vector")
        query(services, "CREATE TABLE kept AS SELECT upper('é'), '[1,2]'::vector")
        redis.set("kept", "yes")
    with EmbeddedServices(data_dir) as services, Redis.from_url(services.valkey.uri) as redis:
        assert query(services, "SELECT * FROM kept") == ("É", "[1,2]")
        assert query(services, "SHOW fsync") == ("on",)
        assert redis.get("kept") == b"yes"


def test_the_services_are_private(data_dir):
    with EmbeddedServices(data_dir) as services:
        for service in (services.postgres, services.valkey):
            assert psutil.Process(service.child.pid).net_connections("inet") == []
            assert service.directory.stat().st_mode & 0o077 == 0
        assert data_dir.stat().st_mode & 0o077 == 0


def test_a_data_directory_serves_one_owner_at_a_time(data_dir):
    refusal = pytest.raises(EmbeddedError, match=f"in use by process {os.getpid()}")
    with EmbeddedServices(data_dir) as services:
        with refusal, EmbeddedServices(data_dir):
            pass
        assert query(services, "SELECT 1") == (1,)


def test_the_services_end_with_an_owner_that_is_killed_and_start_again_at_once(data_dir):
    script = (
        "import sys, time; from agentserver.embedded import EmbeddedServices\n"
        "with EmbeddedServices(sys.argv[1]): print('owner is ready'); time.sleep(600)"
    )
    with Process("owner", [sys.executable, "-c", script, data_dir], env=clean_environ()) as owner:
        owner.wait_until_ready()
        family = descendants(owner)
        owner.kill()
    with EmbeddedServices(data_dir) as services:
        assert query(services, "SELECT 1") == (1,)
    eventually(lambda: not any(map(is_alive, family)))
