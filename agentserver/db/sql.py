"""Running the few hand-written queries: the claim, leases, checkpoints and pgvector."""

from collections.abc import Mapping
from typing import Any

import psycopg
from django.db import connection
from psycopg.errors import FeatureNotSupported


def execute(
    statement: str, parameters: Mapping[str, Any], *, binary: bool = False
) -> list[tuple[Any, ...]]:
    """Run a statement in any open transaction and give its rows, with `jsonb` columns as text.

    Unlike Django's cursor it binds on the server, so psycopg prepares what it sees twice.
    `binary` halves the transfer of `bytea`, and suits only statements that give no JSON type.
    """
    connection.ensure_connection()
    with connection.wrap_database_errors, psycopg.Cursor(connection.connection) as cursor:
        try:
            cursor.execute(statement, parameters, binary=binary)
        except FeatureNotSupported as error:
            # A migration changed a column of a prepared statement. A new connection will do.
            cursor.connection.close()
            raise psycopg.OperationalError(str(error)) from error
        return cursor.fetchall() if cursor.description else []
