"""`agentserver erase-user`: remove all that the server holds for one identity."""

import sys
from typing import Any

from django.core.management.base import CommandError, CommandParser

from agentserver.console.privacy import erasing
from agentserver.console.privacy.holdings import Holdings
from agentserver.management.userdata import STAFF, UserDataCommand


class Command(UserDataCommand):
    help = "Erase one user's data. Audit rows and usage totals stay, under a pseudonym."

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        parser.add_argument("--noinput", "--no-input", action="store_true", help="do not ask")
        parser.add_argument("--dry-run", action="store_true", help="only show what would go")
        parser.add_argument(
            "--shared-threads",
            action="store_true",
            help="also delete the threads that they share, with what others wrote there",
        )

    def handle(self, *args: Any, identity: str, shared_threads: bool, **options: Any) -> None:
        with self.project_open():
            preview = erasing.Preview.of(Holdings(identity))
            self.warn_of(preview.passed_over)
            if preview.is_empty:
                self.stdout.write(f"The server holds nothing for {identity!r}.")
                return
            self._show(identity, preview, shared_threads)
            if options["dry_run"]:
                return
            if not options["noinput"]:
                self._ask()
            pseudonym = erasing.begin(preview, STAFF)
            try:
                erasing.carry_out(identity, pseudonym, preview, STAFF, shared_too=shared_threads)
            except BaseException:
                self.stderr.write("The erasure stopped part-way. Run it again to finish it.")
                raise
            self.stdout.write(f"Erased. The pseudonym is {pseudonym}.")

    def _show(self, identity: str, preview: erasing.Preview, shared_too: bool) -> None:
        for title, counts in (
            (f"To be removed for {identity!r}:", preview.removed),
            ("To be kept under a pseudonym:", preview.renamed),
        ):
            rows = [f"  {kind}: {count:,}" for kind, count in counts.items()] or ["  Nothing"]
            self.stdout.write("\n".join([title, *rows]))
        if preview.names_a_context:
            self.stdout.write(erasing.CONTEXT_STAYS)
        if preview.shared:
            fate = (
                "are deleted too, with what others wrote there"
                if shared_too
                else "keep what the user wrote there, unless you pass --shared-threads"
            )
            self.stdout.write("\n  ".join([f"These shared threads {fate}:", *preview.shared]))

    def _ask(self) -> None:
        self.stdout.write("This cannot be undone. Type 'yes' to erase: ", ending="")
        self.stdout.flush()
        if sys.stdin.readline().strip().lower() != "yes":
            raise CommandError("Nothing was erased. Answer 'yes', or pass --noinput.")
