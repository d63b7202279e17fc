"""Storing steps and usage: for all of a process's runs in one statement, or with a run's finish.

Nothing here raises into a run, or holds one up for long.
"""

import logging
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cache
from typing import Protocol
from uuid import UUID

from django.db import connection, transaction

from agentserver import db
from agentserver.db import DATABASE_FAULTS
from agentserver.encoding import Json, dumps
from runs import erased
from runs.models import DEFAULT_GROUP, Run
from runs.queue.priority import LONGEST_GROUP
from runs.steps.usage import Usage

logger = logging.getLogger(__name__)

LONGEST_WAIT_SECONDS = 2
PLACE_OF_A_CALL = ("tool_call_id", "namespace", "checkpoint_id", "task_id")

_GATHERING_SECONDS = 0.15
_RETRY_SECONDS = 0.5
# The more runs are under way, the more of them can share a statement if an urgent one waits.
_PAUSE_FOR_EACH_RUN = 0.002
_LONGEST_PAUSE_SECONDS = 0.025

_STEPS = """
    INSERT INTO run_steps_step (run_id, attempt, number, parent, kind, name, status, error,
        started_at, ended_at, first_token_at, tool_call_id, namespace, checkpoint_id, task_id)
    SELECT run_id, attempt, number, parent, kind, name, status, error, to_timestamp(started_at),
        to_timestamp(ended_at), to_timestamp(first_token_at), tool_call_id, namespace,
        checkpoint_id, task_id
    FROM jsonb_to_recordset(%(steps)s::jsonb) AS given (
        run_id uuid, attempt int, number int, parent int, kind text, name text, status text,
        error text, started_at float8, ended_at float8, first_token_at float8, tool_call_id text,
        namespace text, checkpoint_id text, task_id text
    )
    WHERE {wanted}
    ON CONFLICT (run_id, attempt, number) DO UPDATE
    SET status = excluded.status, error = excluded.error, ended_at = excluded.ended_at,
        first_token_at = excluded.first_token_at, tool_call_id = excluded.tool_call_id
    WHERE excluded.status <> 'running' OR run_steps_step.status = 'running'
"""
_STEPS_OF_A_LOCKED_RUN = _STEPS.format(wanted=db.UNCHANGED)

# Only a deletion conflicts with this lock, so a run that is skipped is as good as gone. There is no
# fence: what a worker did after it lost the run still happened, and was paid for.
_WITH_STEPS = f"""
    WITH present AS (
        SELECT run_id FROM runs_run WHERE run_id = ANY(%(runs)s::uuid[]) FOR KEY SHARE SKIP LOCKED
    ), steps AS ({_STEPS.format(wanted="run_id IN (SELECT run_id FROM present)")})
"""
_STEPS_ALONE = f"{_WITH_STEPS} SELECT"

TOTAL_KEY = """
    encode(substr(sha256(convert_to(
        (user_id, fairness_group, assistant_id, graph_id, model, provider)::text, 'UTF8'
    )), 1, 16), 'hex')::uuid
"""

# A call that ends after its user was erased is counted under the pseudonym.
_NAMED = f"""
    SELECT run_id, attempt, number, COALESCE(pseudonym, user_id) AS user_id,
        COALESCE(
            replace(fairness_group, left(user_id, {LONGEST_GROUP}), pseudonym), fairness_group
        ) AS fairness_group,
        assistant_id, graph_id, model, provider, input_tokens, output_tokens, cached_tokens,
        reasoning_tokens, cost_usd
    FROM given LEFT JOIN LATERAL (
        {erased.pseudonym_sql("given.run_id AND given.run_id NOT IN (SELECT run_id FROM present)")}
    ) erased ON true
"""

# Only a call that is new adds to a total, so the statement is safe to repeat. Every worker updates
# the totals, in the same order and in no transaction, so a frozen one holds up no other.
_STEPS_AND_CALLS = f"""
    {_WITH_STEPS}, given AS (
        SELECT * FROM jsonb_to_recordset(%(calls)s::jsonb) AS given (
            thread_id uuid, run_id uuid, attempt int, number int, user_id text,
            fairness_group text, assistant_id uuid, graph_id text, model text, provider text,
            input_tokens int8, output_tokens int8, cached_tokens int8, reasoning_tokens int8,
            cost_usd numeric(24, 12)
        )
    ), new AS (
        INSERT INTO run_steps_modelcall (thread_id, run_id, attempt, number, model, provider,
            input_tokens, output_tokens, cached_tokens, reasoning_tokens, cost_usd, orphaned_at)
        SELECT thread_id, run_id, attempt, number, model, provider, input_tokens, output_tokens,
            cached_tokens, reasoning_tokens, cost_usd,
            CASE WHEN run_id NOT IN (SELECT run_id FROM present) THEN now() END
        FROM given
        ON CONFLICT DO NOTHING
        RETURNING run_id, attempt, number
    )
    INSERT INTO run_steps_usagetotal AS total (day, key, user_id, fairness_group, assistant_id,
        graph_id, model, provider, calls, unpriced_calls, unmeasured_calls, input_tokens,
        output_tokens, cached_tokens, reasoning_tokens, cost_usd)
    SELECT (now() AT TIME ZONE 'UTC')::date, {TOTAL_KEY} AS key,
        user_id, fairness_group, assistant_id, graph_id, model, provider,
        count(*), count(*) - count(cost_usd), count(*) - count(input_tokens),
        COALESCE(sum(input_tokens), 0), COALESCE(sum(output_tokens), 0),
        COALESCE(sum(cached_tokens), 0), COALESCE(sum(reasoning_tokens), 0),
        COALESCE(sum(cost_usd), 0)
    FROM ({_NAMED}) named JOIN new USING (run_id, attempt, number)
    GROUP BY user_id, fairness_group, assistant_id, graph_id, model, provider
    ORDER BY key
    ON CONFLICT (day, key) DO UPDATE SET
        calls = total.calls + excluded.calls,
        unpriced_calls = total.unpriced_calls + excluded.unpriced_calls,
        unmeasured_calls = total.unmeasured_calls + excluded.unmeasured_calls,
        input_tokens = total.input_tokens + excluded.input_tokens,
        output_tokens = total.output_tokens + excluded.output_tokens,
        cached_tokens = total.cached_tokens + excluded.cached_tokens,
        reasoning_tokens = total.reasoning_tokens + excluded.reasoning_tokens,
        cost_usd = total.cost_usd + excluded.cost_usd
"""

# A worker that has lost its run may know of more than whoever took the run from it.
_NOTE_IN_FLIGHT = """
    INSERT INTO run_steps_inflight AS noted (run_id, attempt, at, steps)
    VALUES (%(run)s, %(attempt)s, now(), %(steps)s::jsonb)
    ON CONFLICT (run_id, attempt) DO UPDATE SET steps = noted.steps || excluded.steps
"""


@dataclass(eq=False)
class Batch:
    """Rows of one attempt, with each step at most once."""

    steps: list[Json]
    calls: list[Json]
    late_tools: Json | None = None
    """Those that began after a stop had ended the attempt, as `InFlight.steps` holds them."""
    is_stored: bool = False

    def take(self) -> "Batch":
        return self


class Source(Protocol):
    def take(self) -> Batch: ...


def call_row(run: Run, number: int, usage: Usage) -> Json:
    return {
        **vars(usage),
        "cost_usd": None if usage.cost_usd is None else str(usage.cost_usd),
        "thread_id": run.thread_id,
        "run_id": run.pk,
        "attempt": run.attempt,
        "number": number,
        "user_id": run.user_id,
        "fairness_group": run.fairness_group or DEFAULT_GROUP,
        "assistant_id": run.assistant_id,
        "graph_id": run.graph_id,
    }


def note_in_flight(run_id: UUID, attempt: int, steps: Json) -> None:
    db.execute(_NOTE_IN_FLIGHT, {"run": run_id, "attempt": attempt, "steps": dumps(steps).decode()})


def write_with_finish(batch: Batch) -> None:
    """Add a run's last steps to the statement with which its transaction ends it."""
    db.write("run_steps_step", _STEPS_OF_A_LOCKED_RUN, {"steps": dumps(batch.steps).decode()})
    transaction.on_commit(lambda: setattr(batch, "is_stored", True))


def soon(source: Source) -> None:
    """Have a source's changes stored, unless its run ends first and takes them along."""
    _writer().soon(source)


def now(source: Source) -> Future[None]:
    """Store a source's changes at once. The future is done early if the database is in trouble."""
    return _writer().now(source)


def withdraw(source: Source) -> bool:
    """Leave a source's changes to the caller. False if some of them are being written now."""
    return _writer().withdraw(source)


class _Writer:
    """It has a thread of its own, since a node may block the event loop."""

    def __init__(self) -> None:
        self._news = threading.Condition()
        self._waiting: dict[Source, float] = {}
        """Since when each has had changes."""
        self._writing: set[Source] = set()
        self._next_write: Future[None] | None = None
        """Set while someone wants a write at once."""
        self._busy_since: float | None = None
        self._is_asleep = False
        threading.Thread(target=self._write_forever, name="steps", daemon=True).start()

    def soon(self, source: Source) -> None:
        with self._news:
            self._waiting.setdefault(source, time.monotonic())
            if self._is_asleep:
                self._news.notify()

    def now(self, source: Source) -> Future[None]:
        with self._news:
            self._waiting[source] = 0
            done = self._next_write = self._next_write or _uncancellable()
            self._news.notify()
            if self._busy_since and time.monotonic() - self._busy_since > LONGEST_WAIT_SECONDS:
                (done := _uncancellable()).set_result(None)
        return done

    def withdraw(self, source: Source) -> bool:
        with self._news:
            if source in self._writing:
                return False
            self._waiting.pop(source, None)
            return True

    def _write_forever(self) -> None:
        db.use_on_this_thread()
        while True:
            self._wait_for_work()
            others = len(self._waiting) - 1
            if self._next_write and others > 0:
                time.sleep(min(others * _PAUSE_FOR_EACH_RUN, _LONGEST_PAUSE_SECONDS))
            done = self._begin_a_write()
            try:
                self._write([source.take() for source in self._writing])
            except Exception:
                logger.exception("Some steps could not be recorded")
            with self._news:
                self._writing, self._busy_since = set(), None
            if done:
                done.set_result(None)

    def _due(self) -> set[Source]:
        long_ago = time.monotonic() - _GATHERING_SECONDS
        return {source for source, since in self._waiting.items() if since < long_ago}

    def _wait_for_work(self) -> None:
        with self._news:
            while not (self._next_write or self._due()):
                # It looks again by itself while runs come and go, so that none has to wake it.
                if not self._news.wait(_GATHERING_SECONDS) and not self._waiting:
                    self._is_asleep = True
                    self._news.wait()
                    self._is_asleep = False

    def _begin_a_write(self) -> Future[None] | None:
        with self._news:
            self._writing, self._busy_since = self._due(), time.monotonic()
            for source in self._writing:
                del self._waiting[source]
            done, self._next_write = self._next_write, None
            return done

    def _write(self, batches: list[Batch]) -> None:
        """Store batches together. If that is refused, lose only the parts that are to blame."""
        try:
            _store_when_possible(batches)
        except Exception:
            parts = [Batch([], each.calls) for each in batches if each.calls]
            for part in parts + [
                Batch(each.steps, [], each.late_tools) for each in batches if each.steps
            ]:
                try:
                    _store_when_possible([part])
                except Exception as error:
                    run_id = (part.steps or part.calls)[0]["run_id"]
                    what = "Steps" if part.steps else "Model calls"
                    logger.error("%s of run %s could not be recorded: %s", what, run_id, error)


def _store_when_possible(batches: list[Batch]) -> None:
    steps = {
        (row["run_id"], row["attempt"], row["number"]): row for b in batches for row in b.steps
    }
    calls = [row for batch in batches for row in batch.calls]
    given = {
        "runs": list({row["run_id"] for row in (*steps.values(), *calls)}),
        "steps": dumps(list(steps.values())).decode(),
        "calls": dumps(calls).decode(),
    }
    while steps or calls:
        try:
            db.execute(_STEPS_AND_CALLS if calls else _STEPS_ALONE, given)
            for each in batches:
                if each.late_tools:
                    row = each.steps[0]
                    note_in_flight(row["run_id"], row["attempt"], each.late_tools)
            return
        except DATABASE_FAULTS as error:
            logger.debug("Steps wait for the database: %s", error)
        finally:
            connection.close()
        time.sleep(_RETRY_SECONDS)


def _uncancellable() -> Future[None]:
    done: Future[None] = Future()
    done.set_running_or_notify_cancel()
    return done


_starting = threading.Lock()


def _writer() -> _Writer:
    with _starting:
        return _started()


_started = cache(_Writer)
