"""A deployment of `app/`, with short ways to say what these tests say most."""

from contextlib import contextmanager
from pathlib import Path

from tests.harness import Deployment, eventually, scratch_dir

APP = Path(__file__).parent / "app/langgraph.json"


@contextmanager
def serving(**env):
    notes = scratch_dir()
    with Deployment(APP, {"TEST_NOTES": notes, **env}) as deployment:
        yield Server(deployment, notes)


def without_keep_alives(reply):
    return tuple(line for line in reply.text.splitlines() if line.strip() and line[0] != ":")


class Server:
    def __init__(self, deployment, notes):
        self.deployment, self._notes = deployment, notes
        self.client, self.http = deployment.client(timeout=120), deployment.http(timeout=120)
        self.sql = deployment.sql

    def thread(self):
        return self.client.threads.create()["thread_id"]

    def start(self, do="", graph="steps", thread_id=None, say="in", **options):
        given = {"input": {"log": [say], "do": do}, "durability": "sync"} | options
        return self.client.runs.create(thread_id or self.thread(), graph, **given)

    def start_into_b(self, do="wait", graph="steps", **options):
        """Returns once the second of the graph's three steps has begun."""
        run = self.start(do, graph, **options)
        eventually(lambda: "b" in self.notes(run))
        return run

    def notes(self, run):
        path = self._notes / run["thread_id"]
        return path.read_text().split() if path.exists() else []

    def release(self, run):
        (self._notes / f"{run['thread_id']}.released").touch()

    def rename_node(self, thread_id, renamed=True):
        path = self._notes / f"{thread_id}.renamed"
        path.touch() if renamed else path.unlink()

    def join(self, run):
        return self.client.runs.join(run["thread_id"], run["run_id"])

    def cancel(self, run, **options):
        self.client.runs.cancel(run["thread_id"], run["run_id"], **options)

    def status(self, run):
        return self.client.runs.get(run["thread_id"], run["run_id"])["status"]

    def thread_of(self, run):
        return self.client.threads.get(run["thread_id"])

    def state(self, run):
        return self.client.threads.get_state(run["thread_id"])

    def trail(self, run, columns="status, cause"):
        query = f"SELECT {columns} FROM runs_transition WHERE run_id = %s ORDER BY id"
        return self.sql(query, [run["run_id"]])

    def let_leases_lapse(self):
        """Saves waiting for them. Attempt 0 keeps a renewal in flight from undoing it."""
        self.sql("UPDATE runs_lease SET attempt = 0, expires_at = now()")

    def crash(self, worker):
        worker.kill()
        self.let_leases_lapse()
