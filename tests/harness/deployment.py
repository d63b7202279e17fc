import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import psycopg
from langgraph_sdk import get_sync_client
from redis import Redis

from agentserver.embedded import EmbeddedServices
from tests.harness import forking, session
from tests.harness.process import START_TIMEOUT, Process, free_port

AGENTSERVER = [sys.executable, "-m", "agentserver"]


class Deployment:
    """A fresh, migrated database, an empty Valkey, and the processes started on them.

    `valkey` is always this deployment's own, since pub/sub ignores database numbers. With
    `private_services`, so is `postgres`. Each has `stop()`, `start()` and `restart()`; Valkey
    comes back empty. In any `env`, None unsets a variable. `python` is the interpreter of the
    processes that are started next.
    """

    def __init__(
        self,
        config=session.CONFORMANCE_CONFIG,
        env=None,
        private_services=False,
        durable=False,
        python=None,
    ):
        self.python = python or session.SERVER_PYTHON
        self.config = Path(config).resolve()
        self.env = dict(env or {})
        self.processes = []
        self._private_services, self._durable = private_services, durable
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"

    def __enter__(self):
        with ExitStack() as stack:
            self._start_services(stack)
            stack.callback(self._kill_processes)
            self._exits = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._exits.close()

    def start(self, jobs=None):
        """Starts an API process, a worker and a scheduler, and returns them once ready."""
        self.api = self.start_api(wait=False)
        self.worker = self.start_worker(jobs=jobs, wait=False)
        self.scheduler = self.start_scheduler(wait=False)
        return [each.wait_until_ready() for each in (self.api, self.worker, self.scheduler)]

    def start_api(self, env=None, wait=True):
        """Listens at `self.url`, or on a new port if a running process already does."""
        taken = any(each.url == self.url and each.running for each in self.processes)
        port = free_port() if taken else self._port
        return self._start("api", ["--port", str(port)], env, wait, f"http://127.0.0.1:{port}")

    def start_worker(self, env=None, jobs=None, wait=True, args=()):
        slots = ["--n-jobs-per-worker", str(jobs)] if jobs else []
        return self._start("worker", [*slots, *args], env, wait)

    def start_scheduler(self, env=None, wait=True):
        return self._start("scheduler", [], env, wait)

    def manage(self, *args, env=None, check=True, input=None):
        """Runs a command to its end and returns the CompletedProcess, with text output."""
        args, options = list(map(str, args)), {"env": self.environ(env), "cwd": self.config.parent}
        if self._forks:
            result = forking.run(args, input or "", START_TIMEOUT, **options)
        else:
            result = subprocess.run(
                [self.python, "-m", "agentserver", *args],
                input=input or "",
                capture_output=True,
                text=True,
                timeout=START_TIMEOUT,
                **options,
            )
        assert not (check and result.returncode), result.stdout + result.stderr
        return result

    def client(self, url=None, **options):
        options = {"api_key": None, "timeout": 60} | options
        return self._exits.enter_context(get_sync_client(url=url or self.url, **options))

    def http(self, url=None, **options):
        client = httpx.Client(base_url=url or self.url, **{"timeout": 60} | options)
        self._exits.callback(client.close)
        return client

    def sql(self, query, params=None):
        """Runs one statement and returns its rows as tuples."""
        with psycopg.connect(self.database_uri, autocommit=True) as connection:
            cursor = connection.execute(query, params)
            return cursor.fetchall() if cursor.description is not None else []

    def environ(self, extra=None):
        """The whole environment of this deployment's processes."""
        ours = {
            "AGENTSERVER_CONFIG": self.config,
            "DATABASE_URI": self.database_uri,
            "REDIS_URI": self.redis_uri,
        }
        merged = session.clean_environ() | ours | self.env | (extra or {})
        return {name: str(value) for name, value in merged.items() if value is not None}

    @property
    def _forks(self):
        return forking.IS_ON and self.python == sys.executable

    def _start_services(self, stack):
        services = EmbeddedServices(
            session.scratch_dir(), postgres=self._private_services, durable=self._durable
        )
        stack.enter_context(services)
        self.valkey, self.redis_uri = services.valkey, services.valkey.uri
        self.redis = stack.enter_context(Redis.from_url(self.redis_uri))
        if self._private_services:
            self.postgres, self.database_uri = services.postgres, services.postgres.uri
            self.manage("migrate", "--skip-checks")
        else:
            name = session.create_database()
            stack.callback(session.drop_database, name)
            self.database_uri = session.shared_postgres().uri_of(name)

    def _start(self, name, args, env, wait, url=None):
        program = [] if self._forks else [self.python, "-m", "agentserver"]
        options = {"url": url, "forked": self._forks, "env": self.environ(env)}
        process = Process(name, [*program, name, *args], cwd=self.config.parent, **options)
        self.processes.append(process)
        return process.wait_until_ready() if wait else process

    def _kill_processes(self):
        for process in self.processes:
            process.kill()
