"""`agentserver migrate`: Django's command, made safe to run from several processes at once."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from django.conf import settings
from django.core.management.base import CommandError
from django.core.management.commands import migrate
from django.db import connections

from agentserver.db import DATABASE_FAULTS
from agentserver.project import addresses

_LOCK = 0x61_67_65_6E_74  # "agent"


class Command(migrate.Command):
    """Migrates while it holds an advisory lock."""

    def handle(self, *args: Any, **options: Any) -> None:
        if not settings.DATABASE_URI:
            raise CommandError(addresses.POSTGRES.missing(settings.DATABASE_ADDRESS))
        with _migration_lock():
            super().handle(*args, **options)


@contextmanager
def _migration_lock() -> Iterator[None]:
    # A transaction's lock on a second connection, since a pooler keeps nothing for a session.
    with closing(connections.create_connection("default")) as holder:
        try:
            holder.set_autocommit(False)
        except DATABASE_FAULTS as error:
            raise CommandError(f"{settings.DATABASE_ADDRESS.variable}: {error}") from None
        with holder.cursor() as cursor:
            # An index that is built concurrently waits for the end of any transaction that it
            # catches in a statement. So a process that waits its turn must keep none open.
            try_lock = "SELECT pg_try_advisory_xact_lock(%s)"
            while cursor.execute(try_lock, [_LOCK]).fetchone() != (True,):
                holder.rollback()
                time.sleep(0.2)
        yield
