"""Two API processes and two workers, and the faults that befall them."""

import os
import signal
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.harness import eventually, scratch_dir
from tests.harness.failover import FailoverDeployment

CONFIG = Path(__file__).parent / "app/langgraph.json"
TYPESCRIPT_CONFIG = CONFIG.with_name("typescript.json")

# A lease that lapses because the machine is busy is one more fault, and must do no harm either.
QUICK_RECOVERY = {"AGENTSERVER_LEASE_SECONDS": 4, "BG_JOB_MAX_RETRIES": 1000}


@contextmanager
def deployed(env, config=CONFIG):
    journal = scratch_dir() / "journal"
    journal.touch()
    with FailoverDeployment(config, {"CHAOS_JOURNAL": journal, **env}) as deployment:
        deployment.journal = journal
        yield deployment


class Cluster:
    def __init__(self, deployment, random):
        self.deployment, self._random = deployment, random
        self.apis = [deployment.start_api(wait=False) for _ in range(2)]
        self.workers = [deployment.start_worker(wait=False) for _ in range(2)]
        for process in self.apis + self.workers:
            process.wait_until_ready()

    def urls(self):
        return [api.url for api in self.apis]

    def kill_worker(self):
        worker = self._busy_worker()
        worker.kill()
        self._replace(worker)

    def kill_a_workers_process(self):
        """Its supervisor lives, and retries the runs that were in it apart from each other."""
        worker = self._busy_worker()
        query = """
            SELECT pid FROM runs_workerprocess WHERE name LIKE %s
            ORDER BY name IN (SELECT worker FROM runs_run WHERE status = 'running') DESC
        """
        listed = [pid for (pid,) in self.deployment.sql(query, [f"%:{worker.pid}:%"])]
        alive = eventually(worker.executors)
        pid = next((each for each in listed if each in alive), alive[0])
        with suppress(ProcessLookupError):  # A one-run process may just have ended.
            os.kill(pid, signal.SIGKILL)
        eventually(lambda: pid not in worker.executors())

    def kill_node(self):
        """Only the Node processes of one worker die. Its Python processes go on."""
        worker = self._busy_worker()
        for node in eventually(lambda: _nodes_of(worker)):
            with suppress(psutil.NoSuchProcess):  # That of a one-run process may just have ended.
                node.kill()

    def terminate_worker(self):
        worker = self._busy_worker()
        worker.terminate()
        self._replace(worker)
        assert worker.wait(120) == 0, worker.log

    def pause_worker(self):
        """For longer than its leases, so that it wakes up in runs that are no longer its own."""
        worker = self._busy_worker()
        worker.pause()
        eventually(lambda: not self.runs_of(worker), 180)
        time.sleep(self._random.random())
        worker.resume()

    def kill_api(self):
        index = self._random.randrange(2)
        self.apis[index].kill()
        self.apis[index] = self.deployment.start_api()

    def flush_redis(self):
        self.deployment.redis.connection_pool.disconnect()
        self.deployment.redis.flushall()

    def restart_redis(self):
        self.deployment.valkey.stop()
        self._bring_back(self.deployment.valkey)

    def restart_postgres(self):
        self.deployment.postgres.stop()
        self._bring_back(self.deployment.postgres)

    def crash_postgres(self):
        self.deployment.postgres.child.send_signal(signal.SIGQUIT)
        self.deployment.postgres.child.wait(120)
        self._bring_back(self.deployment.postgres)

    def fail_over_postgres(self):
        with self.deployment.postgres_demoted() as old:
            self._last(0, 2)
        self._last(2, 4)
        old.stop()

    def freeze_postgres(self):
        with self.deployment.frozen(self.deployment.postgres):
            self._last(3, 12)

    def demote_redis(self):
        with self.deployment.redis_demoted() as old:
            self._last(0, 3)
        self._last(2, 4)
        old.stop()

    def fill_redis(self):
        with self.deployment.redis_full():
            self._last(1, 6)

    def freeze_redis(self):
        with self.deployment.frozen(self.deployment.valkey):
            self._last(3, 10)

    def runs_of(self, worker):
        query = "SELECT run_id::text FROM runs_run WHERE status = 'running' AND worker LIKE %s"
        return [run_id for (run_id,) in self.deployment.sql(query, [f"%:{worker.pid}:%"])]

    def _busy_worker(self):
        worker = self._random.choice(self.workers)
        with suppress(AssertionError):  # The other one may be taking all the work.
            eventually(lambda: self.runs_of(worker), 5)
        return worker

    def _replace(self, worker):
        self.workers[self.workers.index(worker)] = self.deployment.start_worker()

    def _bring_back(self, service):
        self._last(0, 3)
        service.start()

    def _last(self, least, most):
        """Lets the fault last for some seconds."""
        time.sleep(self._random.uniform(least, most))


def _nodes_of(worker):
    found = []
    for each in psutil.Process(worker.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [each] if any(word.endswith("main.mts") for word in each.cmdline()) else []
    return found


FAULTS = (
    Cluster.kill_worker,
    Cluster.kill_a_workers_process,
    Cluster.pause_worker,
    Cluster.terminate_worker,
    Cluster.kill_api,
    Cluster.flush_redis,
    Cluster.restart_redis,
    Cluster.restart_postgres,
    Cluster.crash_postgres,
    Cluster.fail_over_postgres,
    Cluster.freeze_postgres,
    Cluster.demote_redis,
    Cluster.fill_redis,
    Cluster.freeze_redis,
)
TYPESCRIPT_FAULTS = (*FAULTS, *[Cluster.kill_node] * 4)
