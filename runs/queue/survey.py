"""Reading as much of the queue as a claim needs, at a cost that does not grow with the queue.

A thread's row names the lane of its next run once that run is due. The index `thread_in_line`
sorts those rows by line, then by the group's place in a ring, and then by age.
The survey steps from line to line and from group to group through that
index, so it never reads the runs that stand behind the first few.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import orjson

from agentserver import db
from runs.models import Pause
from runs.queue import limits
from runs.queue.policy import Conditions, Lane, Line, Slots
from runs.queue.turns import Waiting

# It does not mention ready_at, so the planner can serve it from no other index.
IN_LINE = "next_graph IS NOT NULL AND next_run_id IS NOT NULL"
LINE = "next_graph, next_suspect, next_depth, next_priority"
PLACE = "hashtextextended(next_group, 0)"

IS_WAITING = """EXISTS (
    SELECT FROM runs_wait wait WHERE (waiter_id, wait.attempt) = (lease.run_id, lease.attempt)
        AND (SELECT status FROM runs_run WHERE run_id = wait.run_id) IN ('pending', 'running')
    OFFSET 0
)"""
"""Whether the holder of `lease` waits. OFFSET keeps the planner from reading every wait."""


def in_line_of(row: str) -> str:
    return f"{IN_LINE} AND ({LINE}) = ({row}.graph, {row}.suspect, {row}.depth, {row}.priority)"


# Limits are literals: as parameters they would have the statement planned anew at each use.
_SURVEY = f"""
    WITH RECURSIVE line (graph, suspect, depth, priority) AS (
        (SELECT {LINE} FROM threads_thread WHERE {IN_LINE} ORDER BY {LINE} LIMIT 1)
        UNION ALL
        SELECT following.* FROM line, LATERAL (
            SELECT {LINE} FROM threads_thread
            WHERE {IN_LINE} AND ({LINE}) > (graph, suspect, depth, priority)
            ORDER BY {LINE} LIMIT 1
        ) following
    ), turn (graph, suspect, depth, priority, name, place, first_place, steps) AS (
        SELECT *, NULL,
            (%(served)s::jsonb ->> concat_ws(' ', depth, priority, graph))::bigint, NULL::bigint, 0
        FROM line WHERE %(graphs)s::jsonb ? graph
        UNION ALL
        SELECT graph, suspect, depth, priority, following.*,
            COALESCE(first_place, following.place), steps + 1
        FROM turn, LATERAL (
            (
                SELECT next_group, {PLACE} AS place FROM threads_thread
                WHERE {in_line_of("turn")} AND {PLACE} > turn.place ORDER BY place LIMIT 1
            ) UNION ALL (
                SELECT next_group, {PLACE} AS place FROM threads_thread
                WHERE {in_line_of("turn")} ORDER BY place LIMIT 1
            ) LIMIT 1
        ) following
        WHERE steps < {{groups}} AND following.place IS DISTINCT FROM first_place
    ), oldest (graph, suspect, depth, priority, name, place, due, unfinished_runs) AS (
        SELECT run.* FROM (SELECT DISTINCT priority FROM turn WHERE steps = 2) shared, LATERAL (
            SELECT {LINE}, next_group, {PLACE}, ready_at, unfinished_runs FROM threads_thread
            WHERE next_priority = priority AND ready_at IS NOT NULL
            ORDER BY ready_at LIMIT {{runs}}
        ) run
    )
    SELECT json_build_array(
        ARRAY(SELECT json_build_array(graph, suspect, depth, priority) FROM line),
        ARRAY(
            SELECT json_build_array(graph, suspect, depth, priority, name, steps, place, ARRAY(
                SELECT extract(epoch FROM ready_at) FROM threads_thread
                WHERE {in_line_of("turn")} AND {PLACE} = place ORDER BY ready_at LIMIT {{runs}}
            )) FROM turn WHERE steps > 0
        ),
        ARRAY(
            SELECT json_build_array(graph, suspect, depth, priority, name,
                extract(epoch FROM due), unfinished_runs = 1 AND (
                    SELECT ready_at FROM threads_thread
                    WHERE {in_line_of("oldest")} AND {PLACE} = place
                    ORDER BY ready_at OFFSET 1 LIMIT 1
                ) IS NULL
            ) FROM oldest WHERE %(graphs)s::jsonb ? graph
        ),
        ARRAY(SELECT json_build_array(kind, name) FROM runs_pause),
        ARRAY(
            SELECT json_build_array(
                graph_id, fairness_group, worker = %(worker)s, COALESCE(lease.depth, 0),
                count(*), count(*) FILTER (WHERE {IS_WAITING})
            )
            FROM runs_lease lease, LATERAL (
                SELECT graph_id, COALESCE(fairness_group, 'default') AS fairness_group, worker
                FROM runs_run WHERE run_id = lease.run_id LIMIT 1
            ) run
            WHERE (SELECT %(counts)s OR EXISTS (SELECT FROM runs_wait))
            GROUP BY graph_id, fairness_group, worker, lease.depth
        ),
        COALESCE((SELECT max(number) FROM runs_claimcounter), 0),
        extract(epoch FROM now())
    )::text
"""

_BATCH = 1000
_LINE_UP = f"""
    WITH due AS (
        SELECT thread_id, next_run_id FROM threads_thread
        WHERE next_priority IS NULL AND ready_at <= now()
        ORDER BY next_priority, ready_at LIMIT {_BATCH} FOR NO KEY UPDATE SKIP LOCKED
    )
    UPDATE threads_thread thread SET ({LINE}, next_group) = (
        SELECT graph_id, suspect IS TRUE,
            (SELECT COALESCE(max(depth), 0) FROM runs_wait WHERE thread_id = thread.thread_id),
            COALESCE(priority, 0), COALESCE(fairness_group, 'default')
        FROM runs_run WHERE run_id = thread.next_run_id
    )
    WHERE thread_id = ANY(ARRAY(SELECT thread_id FROM due))
    RETURNING true
"""


@dataclass(frozen=True)
class Survey:
    lines: list[Line]
    """All that have a run waiting, whoever can take it."""
    groups: dict[Line, list[Lane]]
    """For the lines of the worker's graphs, the lanes of the next groups in the ring."""
    waiting: list[Waiting]
    conditions: Conditions
    slots: Slots
    last_claim: int
    now: float
    is_unhindered: bool
    """No pause, limit or waiting run bears on what may start."""


def read(
    worker: str = "",
    graphs: Collection[str] = (),
    served: Mapping[Line, int] | None = None,
    *,
    free: int = 0,
    groups: int = 1,
    runs: int = 1,
    counts: bool = False,
) -> Survey:
    """The first `runs` of the `groups` that come after those last `served`, in each line.

    `free` is the worker's free slots. Running runs are counted only if the policy needs that, or
    with `counts`.
    """
    conditions, own = Conditions(limits.config()), Slots(free)
    places = {f"{k.depth} {k.priority} {k.graph}": place for k, place in (served or {}).items()}
    asked = {
        "worker": worker,
        "graphs": orjson.dumps(list(graphs)).decode(),
        "served": orjson.dumps(places).decode(),
        "counts": counts or conditions.limits.bound_running,
    }
    ((text,),) = db.execute(_SURVEY.format(groups=groups, runs=runs), asked)
    lines, turns, oldest, pauses, running, last_claim, now = orjson.loads(text)
    for kind, name in pauses:
        paused = conditions.paused_graphs if kind == Pause.Kind.GRAPH else conditions.paused_groups
        paused.add(name)
    for graph, group, is_own, depth, count, waiters in running:
        conditions.graphs[graph].add(depth, count, waiters)
        conditions.groups[group].add(depth, count, waiters)
        if is_own:
            own.most += count
            own.usage.add(depth, count, waiters)
            own.waiting_groups.update([group] if waiters else [])
    by_line, dues = defaultdict(list), {}
    for *fields, step, place, due in turns:
        lane = Lane(*fields)
        by_line[lane.line].append(lane)
        dues[lane] = [Waiting(lane, each, step, place) for each in due]
    for *fields, due, lone in oldest:
        if (lane := Lane(*fields)) not in dues:
            dues[lane] = [Waiting(lane, due, lone=lone)]
        elif lone:
            dues[lane] = [dues[lane][0]._replace(lone=True)]
    waiting = [run for of_lane in dues.values() for run in of_lane]
    is_unhindered = not (pauses or running or conditions.limits.bound_running)
    every_line = [Line(*line) for line in lines]
    return Survey(every_line, by_line, waiting, conditions, own, last_claim, now, is_unhindered)


def line_up() -> bool:
    """Put a batch of runs that have come due in line, and tell whether there may be more.

    Those are delayed runs, and runs that a process of an earlier release has queued.
    """
    return len(db.execute(_LINE_UP, {})) == _BATCH
