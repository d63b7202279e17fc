"""`agentserver test`: Django's test runner, for a project's own Django tests."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from tempfile import TemporaryDirectory
from typing import Any

from django.test.runner import DiscoverRunner

from agentserver import db, project
from agentserver.embedded import EmbeddedServices
from agentserver.project import addresses, devservices


class Runner(DiscoverRunner):
    """Django's test runner, with the default assistants in the test database."""

    def setup_databases(self, **kwargs: Any) -> Any:
        made = super().setup_databases(**kwargs)
        if made:  # A server does this as it starts.
            import_module("assistants.operations").create_defaults()
        return made

    def teardown_databases(self, old_config: Any, **kwargs: Any) -> None:
        db.close_pool()  # PostgreSQL does not drop a database that has connections.
        super().teardown_databases(old_config, **kwargs)


@contextmanager
def temporary_services() -> Iterator[None]:
    """A Valkey of the tests' own, and a PostgreSQL too unless the environment names one.

    Django makes a database of its own for tests, but they would share a real Redis with workers.
    """
    project.apply_env()
    postgres = not addresses.POSTGRES.find(os.environ, lenient=True).uri
    with TemporaryDirectory() as directory:
        os.chmod(directory, 0o711)  # Under root, PostgreSQL runs as another user.
        with EmbeddedServices(f"{directory}/data", postgres=postgres, durable=False) as services:
            ours = {f"AGENTSERVER_{name}": uri for name, uri in services.environ.items()}
            os.environ |= ours
            devservices.pinned.update(ours)
            yield
