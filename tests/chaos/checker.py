"""Compares what clients asked for and saw with what the database and the nodes' journal hold."""

import json
from collections import defaultdict
from itertools import groupby, takewhile

FINAL = {"success", "error", "timeout", "interrupted", "rollback"}

_TRAIL = """
    SELECT thread_id::text, run_id::text, status, cause, attempt FROM runs_transition ORDER BY id
"""
_RUNS = "SELECT run_id::text, status, log_closing->'after' FROM runs_run"
_FORKS = """
    SELECT DISTINCT thread_id FROM checkpoints_checkpoint
    GROUP BY thread_id, namespace, parent_id HAVING count(*) > 1
"""


def violations(deployment, url, threads):
    """`threads` gives each thread's accepted runs, in the order they were accepted."""
    history, http = _History(deployment), deployment.http(url)
    found = [f"thread {id_}: two writers forked its history" for (id_,) in deployment.sql(_FORKS)]
    found += [
        f"{name} had {peak} running runs, over its limit of {limit}"
        for name, (peak, limit) in peaks(deployment).items()
        if peak > limit
    ]
    for thread_id, runs in threads.items():
        state = http.get(f"/threads/{thread_id}/state").raise_for_status().json()
        thread = http.get(f"/threads/{thread_id}").raise_for_status().json()
        found += [f"thread {thread_id}: {each}" for each in history.faults(runs, thread, state)]
    return found


def peaks(deployment):
    """For the graph and for each group, the most runs that ran at once, and its limit."""
    limits = json.loads(deployment.config.read_text())["limits"]
    running, found = defaultdict(set), {}
    for thread_id, run_id, status, *_ in deployment.sql(_TRAIL):
        for kind, name in (("graph", "ledger"), ("group", int(thread_id[0], 16) % 3)):
            runs = running[key := f"{kind} {name}"]
            if status == "running":
                runs.add(run_id)
            elif status != "cancelling":
                runs.discard(run_id)
            found[key] = max(found.get(key, (0, 0)), (len(runs), limits[kind]["max_running"]))
    return found


class _History:
    def __init__(self, deployment):
        self.turns, self.endings, self.crashed = defaultdict(list), defaultdict(list), set()
        self.admitted = defaultdict(list)
        for thread_id, run_id, status, cause, attempt in deployment.sql(_TRAIL):
            if status == "pending" and not attempt:
                self.admitted[thread_id].append(run_id)
            if attempt:
                self.turns[thread_id].append(run_id)
            if status in FINAL:
                self.endings[run_id].append(status)
            if cause == "lost_lease":
                self.crashed.add((run_id, attempt))
        self.rows = {run_id: rest for run_id, *rest in deployment.sql(_RUNS)}
        self.last_start = defaultdict(int)
        for step in map(json.loads, deployment.journal.read_text().splitlines()):
            key = step["run"], step["node"]
            self.last_start[key] = max(self.last_start[key], step["attempt"])

    def faults(self, runs, thread, state):
        yield from self._order(thread["thread_id"], [run.run_id for run in runs])
        expected = []
        for run in runs:
            if self.endings[run.run_id] == ["interrupted"]:  # It keeps its first few steps.
                expected += takewhile(_applied(state["values"]).__contains__, run.adds)
            elif self.endings[run.run_id] != ["rollback"]:
                expected += run.adds
            yield from (f"run {run.run_id}: {each}" for each in self._run(run, expected))
        if (held := _applied(state["values"])) != expected:
            yield f"not applied once and in order: it holds {held}, not {expected}"
        if (thread["status"], thread["values"]) != ("idle", state["values"]):
            yield f"it is {thread['status']}, or its values are not those of its last checkpoint"
        for step in state["values"].get("log", []):
            if "node" in step and step["attempt"] != self.last_start[step["run"], step["node"]]:
                yield f"a stored step ran again: {step}"

    def _order(self, thread_id, accepted):
        if self.admitted[thread_id] != accepted:
            yield f"it has runs {self.admitted[thread_id]}, but clients were given {accepted}"
        executed = [run_id for run_id, _ in groupby(self.turns[thread_id])]
        if executed != [run_id for run_id in accepted if run_id in executed]:
            yield f"runs overlapped or overtook: {executed}, not {accepted}"

    def _run(self, run, log_so_far):
        endings = self.endings[run.run_id]
        status, last_event = self.rows.get(run.run_id, ("rollback", None))
        if endings != [status] or status not in run.may_end:
            yield f"it is {status} and ended as {endings}, not once as {run.may_end}"
        if run.result is not None and _applied(run.result) != log_so_far:
            yield f"its waiter was given {run.result}"
        if run.events is not None:
            crashed = {attempt for run_id, attempt in self.crashed if run_id == run.run_id}
            for fault in stream_faults(run, tuple(last_event or ()), crashed):
                yield f"{fault} in {run.events}"


def stream_faults(run, last_event, crashed):
    """Ids are dense within an attempt, and only one that was handed back is followed by no gap."""
    last, attempt, warned = (0, 0), 0, False
    for event in run.events:
        if event.name == "gap":
            warned = True
            continue
        if event.name == "error" or event.id <= last:
            yield f"an error or a duplicate at {event.id}"
            return
        begins = event.name == "metadata" and event.id[1] == 1
        before = event.data["attempt"] - 1 if begins else None
        follows = begins and attempt in (before, None) and before not in crashed
        if not (warned or follows or event.id == (last[0], last[1] + 1)):
            yield f"a silent gap before {event.id}"
        if begins:
            attempt = event.data["attempt"]
        elif event.id[0] != last[0]:
            attempt = None  # Its beginning was lost.
        last, warned = event.id, False
    if not warned and last != last_event:
        yield f"a silent gap at the end, which is {last_event}"
    if all(event.name != "gap" for event in run.events):
        told = [event.data for event in run.events if event.name == "custom"]
        if told != [what for what in run.adds if what.endswith((" one", " two", " three"))]:
            yield "not each step's event once"


def _applied(values):
    return [entry["what"] for entry in values.get("log", [])]
