"""`agentserver reencrypt`: rewrite encrypted columns with the current keys."""

from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from agentserver.console.search import indexing, sources
from agentserver.db.encryption import check_settings, config
from agentserver.db.fields import DocumentField
from agentserver.management import reencrypting


class Command(BaseCommand):
    help = "Rewrite what is stored in clear, or under an old key, as it would be written now."
    requires_system_checks = ()

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--context-from",
            action="append",
            default=[],
            metavar="NAME=KEY",
            help="For rows under no context or the default one, take NAME from this KEY of their "
            "metadata, or from namespace.0 (or .1, and so on) of a store item. May be repeated.",
        )
        parser.add_argument(
            "--all",
            action="store_true",
            dest="always",
            help="Have the handlers encrypt everything again, even if they offer no replacement.",
        )
        parser.add_argument(
            "--without-handlers",
            action="store_true",
            help="Use the handlers only to decrypt, so that encryption.path can then be removed.",
        )

    def handle(self, context_from: list[str], always: bool, **options: Any) -> None:
        pairs = [each.partition("=")[::2] for each in context_from]
        if not all(name and key for name, key in pairs):
            raise CommandError("--context-from: expected NAME=KEY, such as tenant_id=owner")
        if options["without_handlers"]:
            config.retire_handlers()
            check_settings()
        rewriter, documents = reencrypting.Rewriter(pairs, always), 0
        self.stdout.write(f"encryption_datakey.wrapped: {rewriter.data_keys()} rewritten")
        for column in reencrypting.columns():
            count = rewriter.column(column)
            documents += count * isinstance(column, DocumentField)
            self.stdout.write(f"{column.model._meta.db_table}.{column.column}: {count} rewritten")
        if documents:
            indexing.start_afresh(sources.THREADS)
            indexing.start_afresh(sources.STORE)
        if rewriter.failures:
            lines = [f"{count} in {problem}" for problem, count in rewriter.failures.items()]
            raise CommandError("\n".join(["Some values were left as they were:", *lines]))
