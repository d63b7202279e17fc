"""`agentserver import`: bring threads and the rest over from another server or saver."""

import re
import signal
from contextlib import closing
from dataclasses import fields
from typing import Any

from django.core.management.base import CommandError, CommandParser

from agentserver import db, graphs, project
from agentserver.background import eventloop
from agentserver.importing.job import PARTS, Job
from agentserver.importing.options import Options
from agentserver.importing.report import Report
from agentserver.importing.sources.base import SourceError
from agentserver.importing.sources.codec import Codec
from agentserver.importing.sources.opening import open_source
from agentserver.management.base import ServingCommand
from agentserver.runtime import backends
from agentserver.serving.process import held, serving
from threads.checkpoints import config as checkpointer

_MOST_JOBS = 32
_SWITCHES = {
    "--dry-run": "read everything and report, but write nothing",
    "--enable-crons": "let crons fire that are enabled at the source",
    "--allow-pickle": "read pickled values, which can run any code",
    "--restore-deleted": "bring again what was imported and then deleted here",
    "--unlisted": "from Aegra, also bring checkpoints whose thread it does not list",
}


class Command(ServingCommand):
    help = (
        "Copy threads, assistants, crons and store items from another server or saver, which is "
        "only read. Run it again to catch up."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        super().add_arguments(parser)
        add = parser.add_argument
        add("source", metavar="SOURCE", help="a PostgreSQL URI, a SQLite file or a server's URL")
        add(
            "--graph",
            action="append",
            default=[],
            metavar="[OLD=]NAME",
            help="the graph of threads that name none, or a graph's new name; may be repeated",
        )
        add("--owner-from", metavar="KEY", help="the key of the source's metadata with the owner")
        add("--owner-to", metavar="KEY", default="owner", help="its key here (default: owner)")
        add("--id-prefix", default="", help="put before each id that is not a UUID, to map it")
        add("--header", action="append", default=[], help="'Name: value', for a server's URL")
        add("--skip", action="append", default=[], choices=list(PARTS), help="leave this out")
        add("--jobs", type=int, default=2, help="how many threads to copy at once (default: 2)")
        for flag, text in _SWITCHES.items():
            add(flag, action="store_true", help=text)

    def handle(self, *args: Any, source: str, **given: Any) -> None:
        if checkpointer.backend() != "default":
            raise CommandError("It imports only into the built-in checkpointer.")
        with held(serving("scheduler"), lambda work: eventloop.spawn(work).result()):
            options = _options(given)
            report = Report(dry_run=options.dry_run)
            try:
                is_stopped = _run(source, options, report)
            except SourceError as error:
                raise CommandError(str(error)) from None
            except db.DATABASE_FAULTS as error:
                raise CommandError(f"Our database failed, so run it again: {error}") from None
        if is_stopped:
            raise CommandError("It was stopped. Run it again to go on.", returncode=130)
        if count := report.totals["problems"]:
            verb = "would not be" if options.dry_run else "could not be"
            raise CommandError(f"{count:,} {verb} brought over whole. The output names each.")


def _run(address: str, options: Options, report: Report) -> bool:
    """Import, and say whether a signal cut that short."""
    codec = Codec(backends.checkpointer().serde, allow_pickle=options.allow_pickle)
    with closing(open_source(address, codec, options)) as source:
        report.say(f"Reading {source.name}")
        job = Job(source, codec, options, report)

        def stop(number: int, _: object) -> None:
            job.stopping.set()
            signal.signal(number, signal.SIG_DFL)  # A second one ends it at once, which is safe.

        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, stop)
        db.submit_request(job.run).result()
        return job.stopping.is_set()


def _options(given: dict[str, Any]) -> Options:
    named = [each.rpartition("=") for each in given["graph"]]
    for _, _, name in named:
        if not graphs.exists(name):
            known = ", ".join(project.current().graphs)
            raise CommandError(f"--graph: there is no graph {name!r}. The project has: {known}")
    headers = [re.fullmatch(r"([\w-]+):\s*([ -~]*?)\s*", each) for each in given["header"]]
    if not all(headers):
        raise CommandError("--header must have the form 'Name: value', in ASCII.")
    if not 1 <= given["jobs"] <= _MOST_JOBS:
        raise CommandError(f"--jobs must be from 1 to {_MOST_JOBS}.")
    return Options(
        **{each.name: given[each.name] for each in fields(Options) if each.name in given},
        graphs=list(dict.fromkeys(name for old, _, name in named if not old)),
        renamed={old: name for old, _, name in named if old},
        headers={each[1]: each[2] for each in headers if each},
    )
