"""One API process and one scheduler. Each module starts the workers that it needs."""

from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest

from tests.harness import Deployment, eventually, scratch_dir

APP = Path(__file__).parent / "app/langgraph.json"


class Queue:
    def __init__(self, deployment, notes):
        self.deployment, self.notes, self.sql = deployment, notes, deployment.sql
        self.client = cache(lambda user="ann": deployment.client(headers={"x-user": user}))

    def start(self, name, user="ann", graph="work", thread_id=None, settings=None, **job):
        client, options = self.client(user), job.pop("options", {})
        return client.runs.create(
            thread_id or client.threads.create()["thread_id"],
            graph,
            input={"name": name, **job},
            **{"metadata": {"settings": settings}} | options,
        )

    def join(self, run):
        return self.client().runs.join(run["thread_id"], run["run_id"])

    def get(self, run):
        return self.client().runs.get(run["thread_id"], run["run_id"])

    def journal(self):
        return [line.split() for line in (self.notes / "journal").read_text().splitlines()]

    def started(self):
        return [name for event, name in self.journal() if event == "start"]

    def wait_for_starts(self, *names):
        eventually(lambda: set(names) <= set(self.started()))

    def most_at_once(self, prefix):
        most = now = 0
        for event, name in self.journal():
            now += name.startswith(prefix) * (1 if event == "start" else -1)
            most = max(most, now)
        return most

    def release(self, *names):
        for name in names:
            (self.notes / f"{name}.released").touch()

    def drain(self):
        unfinished = "SELECT 1 FROM runs_run WHERE status IN ('pending', 'running')"
        eventually(lambda: not self.sql(unfinished))

    @contextmanager
    def workers(self, *slots):
        started = [self.deployment.start_worker(jobs=jobs, wait=False) for jobs in slots]
        yield [worker.wait_until_ready() for worker in started]
        for worker in started:
            worker.kill()
        self.sql("DELETE FROM runs_workerprocess")


@pytest.fixture(scope="session")
def served():
    notes = scratch_dir()
    deployment = Deployment(APP, {"TEST_NOTES": notes, "AGENTSERVER_LEASE_SECONDS": 120})
    deployment.env["TEST_URL"] = deployment.url
    with deployment:
        for process in (deployment.start_api(wait=False), deployment.start_scheduler(wait=False)):
            process.wait_until_ready()
        yield Queue(deployment, notes)


@pytest.fixture
def queue(served):
    for path in served.notes.iterdir():
        path.unlink()
    (served.notes / "journal").touch()
    yield served
    served.sql("DELETE FROM runs_pause")
    served.client().runs.cancel_many(status="all")
    served.drain()
