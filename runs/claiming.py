"""The one transition that starts a run.

A claim surveys the queue, lets the policy choose, and starts the chosen runs. The survey and the
start are one statement each, so a frozen worker holds no lock. While everything that waits can
start, there is nothing to choose, and the start needs no survey.
"""

import time
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from typing import Any

import orjson
from django.conf import settings

from agentserver import db
from agentserver.db import encryption
from agentserver.db.fields import JsonField
from agentserver.encoding import Json
from agentserver.events.entries import UNKNOWN_NUMBER, EventId
from runs.models import DEFAULT_GROUP, Run
from runs.queue import limits, survey
from runs.queue.policy import Lane, Line
from runs.queue.survey import Survey
from runs.queue.turns import Rotation, Waiting
from threads.checkpoints import api as checkpoints

_MOST_AT_ONCE = 32
_SURVEY_SIZES = (3, 11, _MOST_AT_ONCE + 1)  # Few, since each is a statement to be planned.
_LINE_UP_SECONDS = 0.5

_FIELDS: list[Any] = list(Run._meta.concrete_fields)
_CLOSING: Any = Run._meta.get_field("log_closing")
_COLUMNS = ", ".join(f'runs_run."{field.column}"' for field in _FIELDS)

# These three give a claim's number and its lanes, or no row if the claim must not be made.
# The first gives a row only if no other claim has taken room under the same limits since the
# survey. The counter's lock covers a claim that this statement's snapshot cannot see yet.
_UNCONTESTED = """
    INSERT INTO runs_claimcounter AS counter (id, number)
    SELECT 1, COALESCE((SELECT max(number) FROM runs_claimcounter), 0) + 1
    WHERE NOT EXISTS (
        SELECT FROM runs_lease lease WHERE claim_number > %(last_claim)s AND (
            SELECT %(graphs)s::jsonb ? graph_id
                OR %(groups)s::jsonb ? COALESCE(fairness_group, 'default')
            FROM runs_run WHERE run_id = lease.run_id
        )
    )
    ON CONFLICT (id) DO UPDATE SET number = excluded.number
    WHERE counter.number = excluded.number - 1
    RETURNING number, %(lanes)s::jsonb
"""
_UNLIMITED = "SELECT NULL::bigint, %(lanes)s::jsonb"
_EVERYTHING = f"""
    SELECT NULL::bigint, COALESCE(jsonb_agg(lane), '[]') FROM (
        SELECT *, count(*) FROM (
            SELECT {survey.LINE}, next_group FROM threads_thread WHERE {survey.IN_LINE}
            ORDER BY {survey.LINE} LIMIT {_MOST_AT_ONCE + 1}
        ) waiting (graph, suspect, depth, priority, "group") GROUP BY 1, 2, 3, 4, 5
    ) lane
    HAVING sum(count) > %(room)s IS NOT TRUE
        AND bool_and(%(graphs)s::jsonb ? graph AND NOT suspect AND depth = 0) IS NOT FALSE
        AND NOT EXISTS (SELECT FROM runs_pause) AND NOT EXISTS (SELECT FROM runs_wait)
"""

# Locking threads, not runs, keeps a thread's second run from starting before its first.
# IS NOT DISTINCT FROM and IS TRUE keep the planner on the right index, whatever it believes.
_START = f"""
    WITH claim (number, lanes) AS ({{claim}}), free AS (
        SELECT thread.*, lane.depth, claim.number
        FROM claim, jsonb_to_recordset(claim.lanes) AS lane (
            graph text, suspect bool, depth smallint, priority smallint, "group" text, count int
        ), LATERAL (
            SELECT thread_id, next_run_id, log_epoch, log_number, log_closing, checkpoint_id,
                resting_status,
                GREATEST(log_epoch + 1, (extract(epoch FROM now()) * 1000)::bigint) AS epoch
            FROM threads_thread
            WHERE {survey.in_line_of("lane")} AND {survey.PLACE} = hashtextextended("group", 0)
                AND (ready_at <= now()) IS TRUE
            ORDER BY ready_at LIMIT count FOR NO KEY UPDATE SKIP LOCKED
        ) thread
    ), started AS (
        UPDATE runs_run run SET status = 'running', attempt = attempt + 1, worker = %(worker)s,
            updated_at = now(), started_at = COALESCE(started_at, GREATEST(now(), created_at)),
            first_epoch = COALESCE(first_epoch, free.epoch)
        FROM free
        WHERE run.run_id = ANY(ARRAY(SELECT next_run_id FROM free))
            AND run.run_id = free.next_run_id AND run.status IS NOT DISTINCT FROM 'pending'
        RETURNING run.*
    ), taken AS (
        UPDATE threads_thread thread SET ready_at = NULL, next_run_id = NULL,
            next_graph = NULL, next_priority = NULL,
            running_run_id = started.run_id, run_config = started.config,
            log_epoch = free.epoch, log_number = {UNKNOWN_NUMBER}, log_closing = NULL
        FROM started JOIN free USING (thread_id)
        WHERE thread.thread_id = ANY(ARRAY(SELECT thread_id FROM started))
            AND thread.thread_id = started.thread_id
    ), leased AS (
        INSERT INTO runs_lease (run_id, thread_id, attempt, expires_at, deadline, claim_number,
            depth)
        SELECT run_id, thread_id, attempt, now() + make_interval(secs => %(lease)s),
            now() + make_interval(secs => %(timeout)s), free.number, free.depth
        FROM started JOIN free USING (thread_id)
    ), audited AS (
        INSERT INTO runs_transition (at, run_id, thread_id, assistant_id, user_id, status, cause,
            actor, worker, attempt, checkpoint_id)
        SELECT now(), run_id, thread_id, assistant_id, user_id, 'running', 'worker', '', worker,
            attempt, COALESCE(started.checkpoint_id, free.checkpoint_id)
        FROM started JOIN free USING (thread_id)
    )
    SELECT (SELECT sum(count) FROM jsonb_to_recordset(claim.lanes) AS lane (count int)),
        free.epoch, free.log_epoch, free.log_number, free.log_closing, free.checkpoint_id,
        free.resting_status,
        free.checkpoint_id IS NULL AND {checkpoints.is_blank("free.thread_id")},
        {_COLUMNS}
    FROM claim LEFT JOIN (started runs_run JOIN free USING (thread_id)) ON true
    ORDER BY runs_run.due_at
"""


@dataclass(frozen=True)
class Claim:
    """An attempt at a run, with how its thread stood just before."""

    run: Run
    epoch: int
    log_tail: EventId
    log_closing: Json | None
    head_checkpoint_id: str | None
    thread_status: str
    is_blank: bool
    """The built-in checkpointer holds nothing of the thread."""


class Claimer:
    """Claims for one worker, among the graphs that it has. Use it from one thread at a time."""

    def __init__(self, worker: str, graphs: Collection[str]) -> None:
        self.worker, self.graphs = worker, sorted(graphs)
        self.left_work = False
        """Whether the last claim saw ordinary runs of these graphs that it did not start."""
        self.saw_suspects = False
        """Whether it saw suspects of these graphs waiting, even if they are held back."""
        self.saw_other_graphs = False
        self._rotation = Rotation()
        self._lined_up_at = 0.0
        self._had_no_choice = False

    def claim(self, slots: int, *, suspects: bool = False) -> list[Claim]:
        """Start runs in the free `slots`, and in those that waiting runs lend.

        `slots` is negative while more than were lent are in use. With `suspects`, it starts those
        and no others.
        """
        if time.monotonic() - self._lined_up_at > _LINE_UP_SECONDS and not survey.line_up():
            self._lined_up_at = time.monotonic()
        if self._had_no_choice and not suspects and (claims := self._everything(slots)) is not None:
            return claims
        gone: set[Lane] = set()
        while True:
            seen, waiting = self._survey(slots, suspects, gone)
            rotation = self._rotation.copy()
            choices = rotation.choose(waiting, seen.conditions, seen.slots, seen.now)
            chosen = [run.lane for run in islice(choices, _MOST_AT_ONCE)]
            claims = _start(self.worker, chosen, seen.last_claim) if chosen else []
            if claims or not chosen:
                break
            if claims is not None:  # Other workers were quicker, or requests hold these threads.
                gone.update(chosen)
        self._rotation = rotation
        own = [line for line in seen.lines if line.graph in self.graphs]
        claims = claims or []
        self.left_work = len(claims) < sum(run.lane.suspect == suspects for run in seen.waiting)
        self.saw_suspects = any(line.suspect for line in own)
        self.saw_other_graphs = len(own) < len(seen.lines)
        self._had_no_choice = seen.is_unhindered and not (
            self.left_work or self.saw_suspects or self.saw_other_graphs
        )
        return claims

    def _everything(self, slots: int) -> list[Claim] | None:
        """Start all the runs that wait, or give None if the policy must choose among them."""
        given = {"room": min(slots, _MOST_AT_ONCE), "graphs": orjson.dumps(self.graphs).decode()}
        if (started := _execute(self.worker, _EVERYTHING, given)) is None:
            return None
        claims, wanted = started
        self.left_work = len(claims) < wanted
        for run in (claim.run for claim in claims):
            self._rotation.note_start(
                run.fairness_group or DEFAULT_GROUP, run.updated_at.timestamp()
            )
        return claims

    def _survey(self, slots: int, suspects: bool, gone: set[Lane]) -> tuple[Survey, list[Waiting]]:
        """Look further round the ring until it shows enough groups that are not held back."""
        enough = reach = next((size for size in _SURVEY_SIZES if slots < size), _SURVEY_SIZES[-1])
        while True:
            where = self.worker, self.graphs, self._rotation.served
            seen = survey.read(*where, free=slots, groups=reach, runs=enough)
            for run in seen.waiting:
                if run.lane.suspect and not suspects:  # Or ordinary runs would always be quicker.
                    seen.conditions.reserve(run.lane)
            if all(
                len(lanes) < reach or _shows_enough(seen, line, set(lanes) - gone, enough - 1)
                for line, lanes in seen.groups.items()
                if line.suspect == suspects
            ):
                wanted = (run for run in seen.waiting if run.lane.suspect == suspects)
                return seen, [run for run in wanted if run.lane not in gone]
            reach *= 4


def _shows_enough(seen: Survey, line: Line, lanes: set[Lane], enough: int) -> bool:
    held, slots = seen.conditions, seen.slots
    if held.of_graph(line.graph, line.depth) or not slots.has_room(line.depth):
        return True
    may_start = [each for each in lanes if not held.hindrance(each)]
    return sum(slots.has_room(line.depth, each.group) for each in may_start) >= enough


def _start(worker: str, lanes: list[Lane], last_claim: int) -> list[Claim] | None:
    """Start the oldest run of each lane, as many times as the lane is named.

    It gives None if another claim may have taken the room that the survey showed.
    """
    bounds = limits.config()
    graphs = [lane.graph for lane in lanes if bounds.running_in_graph(lane.graph)]
    groups = [lane.group for lane in lanes if bounds.running_in_group(lane.group)]
    wanted = [{**lane._asdict(), "count": count} for lane, count in Counter(lanes).items()]
    given = {
        "last_claim": last_claim,
        "lanes": orjson.dumps(wanted).decode(),
        "graphs": orjson.dumps(graphs).decode(),
        "groups": orjson.dumps(groups).decode(),
    }
    started = _execute(worker, _UNCONTESTED if graphs or groups else _UNLIMITED, given)
    return started[0] if started else None


@encryption.without_keys()  # A claim serves many tenants, and must wait for no key service.
def _execute(worker: str, claim: str, given: Json) -> tuple[list[Claim], int] | None:
    """The runs that were started, and how many were wanted. None if the claim was not made."""
    terms = {"lease": settings.LEASE_SECONDS, "timeout": settings.BG_JOB_TIMEOUT_SECS}
    if not (rows := db.execute(_START.format(claim=claim), {**given, **terms, "worker": worker})):
        return None
    claims = [
        Claim(
            _as_run(run),
            epoch,
            EventId(last_epoch, last_number),
            _CLOSING.from_db_value(closing, None, None),
            head,
            status,
            is_blank,
        )
        for _, epoch, last_epoch, last_number, closing, head, status, is_blank, *run in rows
        if epoch
    ]
    return claims, rows[0][0] or 0


def _as_run(row: list[Any]) -> Run:
    values = [
        field.from_db_value(value, None, None) if isinstance(field, JsonField) else value
        for field, value in zip(_FIELDS, row, strict=True)
    ]
    return Run.from_db("default", [field.attname for field in _FIELDS], values)
