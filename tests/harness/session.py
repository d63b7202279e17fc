"""What a whole test session shares: a scratch directory, PostgreSQL, and Django in process."""

import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import django
import psycopg
from django.core.management import call_command
from django.db import connections

from agentserver.embedded import EmbeddedServices

ROOT = Path(__file__).resolve().parents[2]
CONFORMANCE_CONFIG = ROOT / "tests/conformance/core/app/langgraph.json"
# Serve from another environment, such as one with an older LangGraph. Clients stay as they are.
SERVER_PYTHON = os.path.abspath(os.environ.get("AGENTSERVER_TEST_PYTHON") or sys.executable)

# A developer's own servers and accounts must never be reached from a test.
_FOREIGN = (
    "AGENTSERVER_DATABASE_URI",
    "AGENTSERVER_REDIS_URI",
    "DJANGO_SETTINGS_MODULE",
    "DD_",
    "LSD_DD_",
    "CUSTOM_LSD_DD_",
    "DATABASE_URI",
    "POSTGRES_URI",
    "REDIS_",
    "PG",
    "LANGSMITH_",
    "LANGCHAIN_",
    "AGENT_MODEL",
)
_ENVIRON = {name: value for name, value in os.environ.items() if not name.startswith(_FOREIGN)}
# Waits for the end of its input, then outlasts any process that is still stopping.
_SWEEPER = 'read -r _ || sleep 12; rm -rf "$1"'

_scratch = None
_services = None


def clean_environ():
    """The environment for a child process: this checkout importable, and no service named."""
    python = {"PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": ""}
    return _ENVIRON | python


def scratch_dir():
    """A new directory with a short path, removed when the session ends."""
    return Path(tempfile.mkdtemp(prefix="", dir=_scratch))


def shared_postgres():
    return _services.postgres


def create_database():
    """Makes a migrated, empty database on the shared server and returns its name."""
    name = f"test_{uuid4().hex}"
    _administer(f"CREATE DATABASE {name} TEMPLATE migrated STRATEGY FILE_COPY")
    return name


def drop_database(name):
    _administer(f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def running():
    global _scratch, _services
    with (
        _self_removing_dir() as _scratch,
        EmbeddedServices(scratch_dir(), durable=False) as _services,
    ):
        _set_up_django()
        yield


@contextmanager
def _self_removing_dir():
    """Unlike TemporaryDirectory, it also goes when this process is killed."""
    path = tempfile.mkdtemp(prefix="agentserver-tests-")
    os.chmod(path, 0o711)  # Some tests run the server as another user.
    sweeper = subprocess.Popen(
        ["/bin/sh", "-c", _SWEEPER, "sweeper", path],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield path
    finally:
        sweeper.communicate(b"now\n")


def _set_up_django():
    for name in [name for name in os.environ if name.startswith(_FOREIGN)]:
        del os.environ[name]
    os.environ.update(
        DJANGO_SETTINGS_MODULE="agentserver.settings",
        AGENTSERVER_CONFIG=str(CONFORMANCE_CONFIG),
        DATABASE_URI=_services.postgres.uri_of("in_process"),
        REDIS_URI=_services.valkey.uri,
    )
    _administer("CREATE DATABASE in_process")
    django.setup()
    call_command("migrate", verbosity=0, skip_checks=True)
    connections.close_all()
    _administer("CREATE DATABASE migrated TEMPLATE in_process STRATEGY FILE_COPY")


def _administer(statement):
    with psycopg.connect(_services.postgres.uri, autocommit=True) as connection:
        connection.execute(statement)
