"""`agentserver sweep`: remove now what has outlived its TTL."""

import sys
from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from agentserver import db
from agentserver.background import eventloop
from agentserver.encoding import dumps
from agentserver.serving.process import held, serving
from agentserver.store import items
from agentserver.store.models import StoreItem
from threads import ttl


class Command(BaseCommand):
    help = "Remove now all that has outlived its TTL: threads, their history and store items."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--dry-run", action="store_true", help="Only show what would go.")
        parser.add_argument("--show", type=int, default=20, help="How many of each kind to name.")

    def handle(self, *args: Any, dry_run: bool, show: int, **options: Any) -> None:
        if dry_run:
            self._report(max(show, 0))
            return
        # As in the scheduler, a custom checkpointer must be open to be deleted from.
        with held(serving("scheduler"), lambda work: eventloop.spawn(work).result()):
            threads = sum(db.call(ttl.sweep, sys.maxsize, discarded=kind) for kind in (False, True))
            self.stdout.write(
                f"Threads swept: {threads}\nStore items deleted: {db.call(items.sweep)}"
            )

    def _report(self, show: int) -> None:
        threads = ttl.due().values_list("expires_at", "thread_id")
        stored = StoreItem.objects.expired().order_by("expires_at")
        kinds: dict[str, Any] = {
            "Threads to delete": threads.filter(ttl_strategy="delete"),
            "Threads to trim to their latest state": threads.filter(ttl_strategy="keep_latest"),
            "Finished stateless runs to delete": ttl.due(discarded=True).values_list(
                "expires_at", "thread_id"
            ),
            "Store items to delete": stored.values_list("expires_at", "namespace", "key"),
        }
        for title, rows in kinds.items():
            self.stdout.write(f"{title}: {rows.count()}")
            for expired, *names in rows[:show]:
                shown = " ".join(dumps(name).decode() for name in names)
                self.stdout.write(f"  {expired.isoformat(timespec='seconds')}  {shown}")
