"""`agentserver export-user`: write all that the server holds for one identity."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any

from django.core.management.base import CommandError, CommandParser

from agentserver.console.privacy import erasing, exporting
from agentserver.console.privacy.holdings import Holdings
from agentserver.management.userdata import STAFF, UserDataCommand


class Command(UserDataCommand):
    help = "Write all that the server holds for one user, as JSON Lines."

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("-o", "--output", type=Path, help="a new file (default: stdout)")

    def handle(self, *args: Any, identity: str, output: Path | None, **options: Any) -> None:
        with _opened(output) as file, self.project_open():
            preview = erasing.Preview.of(held := Holdings(identity))
            self.warn_of(preview.passed_over)
            if preview.is_empty:
                raise CommandError(f"The server holds nothing for {identity!r}.")
            exporting.record(identity, STAFF)
            file.writelines(exporting.lines(held))


@contextmanager
def _opened(path: Path | None) -> Iterator[IO[bytes]]:
    """The file is for its owner alone, and gets its name only once it is whole."""
    if path is None:
        yield sys.stdout.buffer
        return
    if path.exists():
        raise CommandError(f"{path} exists already.")
    try:
        file = NamedTemporaryFile(dir=path.parent, suffix=".part", delete=False)  # noqa: SIM115
    except OSError as error:
        raise CommandError(f"{path}: {error.strerror}") from None
    try:
        with file:
            yield file
        Path(file.name).rename(path)
    finally:
        Path(file.name).unlink(missing_ok=True)
