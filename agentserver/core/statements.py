"""Hot-path SQL through psycopg's libpq layer.

A cursor lets go of the GIL several times a statement, and with a busy pool each time is a switch
of threads. A blocking libpq call lets go once.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import count
from typing import Any

from psycopg import Connection, OperationalError, errors, pq
from psycopg.abc import Buffer
from psycopg.adapt import Loader, PyFormat, Transformer

MOST_REMEMBERED = 500

Row = tuple[Any, ...]


class MomentLoader(Loader):
    """Django's own is several times slower, and a thread's row has several moments."""

    timezone = UTC

    def load(self, data: Buffer) -> datetime:
        return datetime.fromisoformat(str(data, "ascii"))


class Statements:
    """Of one connection. While it `prepares`, a statement is prepared at its second use."""

    def __init__(self, connection: Connection[Any]) -> None:
        self.prepares = False
        self._connection, self._libpq = connection, connection.pgconn
        self._converter = Transformer(connection)
        self._names: dict[tuple[bytes, Any], bytes | None] = {}
        self._numbers = count()

    def rows(self, statement: bytes, values: Sequence[Any], keep_plan: bool) -> list[Row]:
        """`statement` has $1 for the first value."""
        converter = self._converter
        dumped = converter.dump_sequence(values, [PyFormat.AUTO] * len(values))
        types, formats = converter.types, converter.formats
        if not self._connection.autocommit and not self._in_transaction:
            self._checked(self._libpq.exec_(b"BEGIN"))
        if name := self.prepares and keep_plan and self._name(statement, types):
            result = self._libpq.exec_prepared(name, dumped, formats)  # type: ignore[arg-type]
        else:
            result = self._libpq.exec_params(statement, dumped, types, formats)
        try:
            converter.set_pgresult(self._checked(result))
        except (errors.FeatureNotSupported, errors.InvalidSqlStatementName) as error:
            if not name:
                raise
            # A migration changed a column's type. Like an outage, it passes if tried again.
            self._names = dict.fromkeys(self._names)
            raise OperationalError(str(error)) from error
        rows = converter.load_rows(0, result.ntuples, tuple) if result.ntuples else []
        result.clear()  # The converter would hold on to it, however large.
        return rows

    @property
    def _in_transaction(self) -> bool:
        return self._libpq.transaction_status != pq.TransactionStatus.IDLE

    def _name(self, statement: bytes, types: Any) -> bytes | None:
        key = statement, types
        if key not in self._names:
            if len(self._names) >= MOST_REMEMBERED:
                self._checked(self._libpq.exec_(b"DEALLOCATE ALL"))
                self._names.clear()
            self._names[key] = None
        elif self._names[key] is None:
            name = b"s%d" % next(self._numbers)
            self._checked(self._libpq.prepare(name, statement, types))
            self._names[key] = name
        return self._names[key]

    def _checked(self, result: pq.abc.PGresult) -> pq.abc.PGresult:
        if result.status != pq.ExecStatus.FATAL_ERROR:
            return result
        # An error with no SQLSTATE is libpq's own, such as a write that failed.
        from_the_server = result.error_field(pq.DiagnosticField.SQLSTATE)
        if self._libpq.status == pq.ConnStatus.BAD or not from_the_server:
            raise OperationalError(result.get_error_message())
        raise errors.error_from_result(result)
