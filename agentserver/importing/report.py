"""What an import tells the operator, as it goes and at its end."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.filesize import decimal
from rich.progress import MofNCompleteColumn, Progress

from agentserver.encoding import dumps
from agentserver.importing.conversations import Result
from agentserver.importing.ledger import Outcome, Verdict
from agentserver.importing.models import Kind

_LOG_SECONDS = 10


class Report:
    """It keeps only counts. What concerns one row is printed at once."""

    def __init__(self, *, dry_run: bool) -> None:
        self._dry_run, self._began = dry_run, time.monotonic()
        self._outcomes: dict[Kind, Counter[Outcome]] = defaultdict(Counter)
        self.totals: Counter[str] = Counter()
        self.notes: list[str] = []
        self._advance: Callable[[], None] = lambda: None

    def say(self, text: str) -> None:
        """Print a line. The source's text must not steer the terminal."""
        print("".join(c if c.isprintable() else ascii(c)[1:-1] for c in text), flush=True)

    @contextmanager
    def progress(self, kind: Kind, total: int | None) -> Iterator[None]:
        """A bar on a terminal, and otherwise a line now and then."""
        console, title = Console(stderr=True), _title(kind)
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        done, logged = 0, time.monotonic()

        def advance() -> None:
            nonlocal done, logged
            bar.update(task, completed=(done := done + 1))
            if not console.is_terminal and time.monotonic() - logged > _LOG_SECONDS:
                console.out(f"{title}: {done:,}" + (f" of {total:,}" if total else ""))
                logged = time.monotonic()

        with Progress(
            *columns,
            console=console,
            transient=True,
            disable=not console.is_terminal,
            redirect_stdout=Console().is_terminal,
        ) as bar:
            task = bar.add_task(title, total=total)
            self._advance = advance
            yield

    def add(self, kind: Kind, name: object, verdict: Verdict) -> None:
        self._outcomes[kind][verdict.outcome] += 1
        self._advance()
        subject = f"{kind.capitalize()} {dumps(name).decode()}"
        if verdict.problems:
            self.totals["problems"] += 1
            self.say(
                f"{subject} is {'incomplete' if verdict.writes else 'not brought over'}: "
                + " ".join(verdict.problems)
            )
        elif verdict.outcome == Outcome.KEPT:
            self.say(f"{subject} has changed only here, and was left as it is.")

    def add_thread(self, name: str, result: Result) -> None:
        self.add(Kind.THREAD, name, result.verdict)
        self.totals.update({field: getattr(result, field) for field in Result._fields[1:]})

    def fail(self, text: str) -> None:
        self.totals["problems"] += 1
        self.say(text)

    def written(self, kind: Kind) -> int:
        counts = self._outcomes.get(kind, Counter())
        return counts[Outcome.NEW] + counts[Outcome.UPDATED]

    def finish(self, theirs: int | None, before: int, after: int) -> None:
        for kind, counts in self._outcomes.items():
            parts = [f"{counts[each]:,} {each.value}" for each in Outcome if counts[each]]
            self.say(f"{_title(kind)}: {', '.join(parts)}")
        totals, threads = self.totals, self.written(Kind.THREAD)
        if threads:
            self.say(f"Waiting for an answer: {totals['is_waiting']:,} of the threads written")
        if threads and not self._dry_run:
            self.say(
                f"Compared: all {totals['checkpoints']:,} checkpoints are equal, and the states of "
                f"{totals['is_equal']:,} of {threads:,} threads"
            )
        here = f"{decimal(before)} before and {decimal(after)} after"
        there = "" if theirs is None else f"{decimal(theirs)} at the source; "
        self.say(f"Space: {there}here, {decimal(before) if self._dry_run else here}")
        self.say(f"Time: {time.monotonic() - self._began:.1f} s")
        for note in self.notes:
            self.say(f"Note: {note}")
        if self._dry_run:
            self.say("This was a dry run: nothing was written.")


def _title(kind: Kind) -> str:
    return f"{kind.capitalize()}s"
