"""Bringing one thread over, in one transaction."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple
from uuid import UUID, uuid5

from django.db import transaction

from agentserver import graphs
from agentserver.db import prepared
from agentserver.encoding import plain
from agentserver.graphs import runconfig
from agentserver.importing import copying
from agentserver.importing.describing import Description, describe
from agentserver.importing.ledger import Ledger, Verdict, digest, failed
from agentserver.importing.models import Imported, Kind
from agentserver.importing.sources.base import History, Key, Source, moment
from agentserver.importing.sources.codec import Codec
from agentserver.importing.states import Reader, SourceSaver
from agentserver.runtime import backends
from assistants.models import Assistant
from runs.models import Run, RunStatus
from runs.serializers import run_options
from threads import access, operations, snapshots
from threads.checkpoints import maintenance
from threads.models import Thread, ThreadStatus
from threads.snapshots import Summary

STANDING = ("state_updated_at", "log_epoch", "unfinished_runs", "checkpoint_id")
"""The fields of our row that say whether it has been continued."""

_NAMES = ("graph_id", "assistant_id")
_TICK = timedelta(microseconds=1)


class Result(NamedTuple):
    verdict: Verdict
    checkpoints: int = 0
    is_equal: bool = False
    """Whether its state was compared with the source's, and is the same."""
    is_waiting: bool = False
    has_no_owner: bool = False


@dataclass(frozen=True)
class Conversations:
    source: Source
    codec: Codec
    ledger: Ledger

    def bring(self, original_id: str, old: Imported | None, here: Thread | None) -> Result:
        """Import a thread. `old` and `here` are as they were lately, and are checked again."""
        options = self.ledger.options
        thread_id = options.uuid(original_id)
        choices = sorted(options.graphs), options.renamed, options.owner_from, options.owner_to
        with self.source.history(original_id) as history:
            new = self.ledger.entry(Kind.THREAD, thread_id, history.version, choices)
            if not (verdict := self.ledger.decide(new, old, _mark(here))).writes:
                return Result(verdict)
            if old and here and old.source != new.source and not _continues(history, here):
                return Result(failed("Another source's thread has its id here. See --id-prefix."))
            return self._bring(original_id, history, new, verdict)

    def _bring(self, original_id: str, history: History, new: Imported, verdict: Verdict) -> Result:
        head = history.head()
        described = describe(original_id, history.about, head, self.ledger.options)
        reader = Reader(new.row_id, described.config, described.user)
        theirs = SourceSaver(history, self.codec.serde)
        # The graph is the project's code, so it reads the state before any lock is taken.
        summary = reader.summary(theirs) if head else None
        problems = _shortfalls(history, described, summary, reader, theirs)
        result = Result(
            Verdict(verdict.outcome, problems),
            checkpoints=len(history.keys),
            is_waiting=bool(summary and summary.interrupts),
            has_no_owner=not described.user,
        )
        if self.ledger.options.dry_run:
            for _ in history.pages():  # Reading them finds what would be refused.
                pass
            return result
        if not (verdict := self._store(history, described, summary, new)).writes:
            return Result(verdict)
        is_equal = not summary or reader.agrees(summary, theirs, backends.checkpointer())
        if not is_equal and _mark(access.peek(new.row_id)) == new.mark:
            problems.append("Its graph reads another state here than from the source.")
        if not problems:
            Imported.objects.filter(kind=Kind.THREAD, row_id=new.row_id).update(is_whole=True)
        return result._replace(is_equal=is_equal and not problems)

    @transaction.atomic
    def _store(
        self, history: History, described: Description, summary: Summary | None, new: Imported
    ) -> Verdict:
        is_new = operations.insert(new.row_id, {}, chosen=True, derived=True)
        thread = access.lock(new.row_id)
        old = self.ledger.entries(Kind.THREAD, [new.row_id]).get(new.row_id)
        verdict = self.ledger.decide(new, old, None if is_new else _mark(thread))
        if not verdict.writes:
            transaction.set_rollback(True)
            return verdict
        maintenance.delete_threads([str(thread.pk)])
        copying.copy(history, str(thread.pk), self.codec)
        is_edited = old is not None and not is_new and thread.updated_at != old.updated_at
        edited = {k: v for k, v in thread.metadata.items() if is_edited and k not in _NAMES}
        thread.metadata = {**described.metadata, **edited}
        _fill(thread, history, described, summary, is_new)
        if not is_new:
            thread.runs.filter(pk=_stand_in_id(thread)).delete()
        _stand_in_for_runs(thread, described)
        # It is whole only once its state has been compared, which needs the commit.
        new.mark, new.is_whole = digest(_standing(thread)), False
        new.updated_at = old.updated_at if old and is_edited else thread.updated_at
        self.ledger.record([new])
        return verdict


def _standing(thread: Thread) -> list[object]:
    return [thread.state_updated_at.timestamp(), *(getattr(thread, name) for name in STANDING[1:])]


def _mark(thread: Thread | None) -> UUID | None:
    return digest(_standing(thread)) if thread else None


def _continues(history: History, here: Thread) -> bool:
    """Whether the source has the checkpoint at which ours stands, as a replica would."""
    return not here.checkpoint_id or Key(here.checkpoint_id, "") in history.keys


def _shortfalls(
    history: History,
    described: Description,
    summary: Summary | None,
    reader: Reader,
    theirs: SourceSaver,
) -> list[str]:
    """Why the thread cannot go on here as it would have at the source."""
    graph_id = described.graph_id
    if summary:
        history.check(plain(summary.values), plain(summary.interrupts))
    found = list(history.shortfalls)
    if history.about and history.about.status == ThreadStatus.BUSY:
        found.append("A run is under way at the source. Import it again when that has ended.")
    if graph_id and not graphs.exists(graph_id):
        found.append(
            f"It can only be read, since the project has no graph {graph_id!r}. If that has a "
            "new name, pass --graph OLD=NEW."
        )
    elif summary and summary.has_next and (missing := reader.missing_nodes(theirs)):
        found.append(f"It waits at {', '.join(missing)}, which the graph {graph_id!r} lacks.")
    return found


def _fill(
    thread: Thread, history: History, described: Description, summary: Summary | None, is_new: bool
) -> None:
    """Set the locked thread's state and times, as the source's last run would have."""
    now, about = thread.now, history.about

    def time_of(keys: list[Key]) -> datetime:
        saved = history.get(keys[0]) if keys else None
        return moment(saved.checkpoint["ts"]) if saved else about.updated_at if about else now

    def usable(time: datetime, before: datetime) -> datetime:
        """An answer must come after its question, and a changed row must have a new time."""
        return min(time, now) if is_new else max(min(time, now), before + _TICK)

    changed_at = time_of(history.keys[-1:])
    updated_at = usable(
        max(changed_at, about.updated_at if about else changed_at), thread.updated_at
    )
    thread.now = usable(changed_at, thread.state_updated_at)
    thread.created_at = min(about.created_at if about else time_of(history.keys), thread.now)
    thread.state_updated_at, thread.waiting_since = thread.now, None
    if summary:
        snapshots.record(thread, summary, described.config)
    thread.error = described.error
    if described.error:
        thread.resting_status = ThreadStatus.ERROR
    thread.now = now  # Its time to live starts now, or an old thread would be swept at once.
    snapshots.touch(thread)
    thread.updated_at = updated_at
    prepared.update(thread)


def _stand_in_id(thread: Thread) -> UUID:
    return uuid5(thread.pk, "imported")


def _stand_in_for_runs(thread: Thread, described: Description) -> None:
    """Give an owned thread one finished run, since runs say whose a thread is.

    The admin finds a user's threads by them, and answers a question as the last one's user.
    """
    if not (described.user and described.graph_id and thread.checkpoint_id):
        return
    configurable, at = described.config["configurable"], thread.state_updated_at
    assistant = Assistant.objects.filter(pk=configurable["assistant_id"])
    options = run_options({"assistant_id": configurable["assistant_id"]}).execution
    run = Run(
        run_id=_stand_in_id(thread),
        thread=thread,
        assistant_id=configurable["assistant_id"],
        assistant_version=assistant.values_list("version", flat=True).first() or 1,
        graph_id=described.graph_id,
        status=RunStatus.ERROR if described.error else RunStatus.SUCCESS,
        error=described.error,
        metadata={name: configurable[name] for name in _NAMES},
        config=described.config,
        kwargs={**vars(options), "context": runconfig.own_values(configurable)},
        user_id=described.user.identity,
        private={"user": dict(described.user)},
        attempt=1,
        checkpoint_id=thread.checkpoint_id,
        **dict.fromkeys(("created_at", "updated_at", "due_at", "started_at", "ended_at"), at),
    )
    prepared.insert(run)
