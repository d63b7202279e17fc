"""A deployment whose PostgreSQL and Redis can be failed over and frozen.

Its processes reach both through symbolic links. As with a DNS name, moving a link changes where
new connections go, and leaves open ones where they are.
"""

import signal
import subprocess
from contextlib import contextmanager, suppress

import psutil
import psycopg
from redis import Redis

from agentserver.embedded.datadir import DataDir
from agentserver.embedded.postgres import Postgres
from agentserver.embedded.programs import program
from agentserver.embedded.valkey import Valkey
from tests.harness.deployment import Deployment
from tests.harness.process import free_port
from tests.harness.session import scratch_dir
from tests.harness.waiting import eventually


class FailoverDeployment(Deployment):
    def __init__(self, config, env=None):
        super().__init__(config, env, private_services=True)

    def __enter__(self):
        super().__enter__()
        self._links = scratch_dir()
        self._point("postgres", self.postgres.socket_dir)
        self._point("valkey", self.valkey.socket_dir)
        self.database_uri = self._linked(self.postgres)
        self.redis_uri = self._linked(self.valkey)
        self.redis = self._exits.enter_context(Redis.from_url(self.redis_uri))
        # The tests' PostgreSQL otherwise answers before it has written a commit down.
        self.sql("ALTER DATABASE postgres SET synchronous_commit = on")
        return self

    @contextmanager
    def postgres_demoted(self):
        """The primary is read-only within the block. Then a synchronous standby is promoted.

        The old primary, which this gives, keeps its connections until it is stopped.
        """
        old, new = self.postgres, self._start_standby()
        _configure(old, "default_transaction_read_only", "on")
        yield old
        _run(new, "SELECT pg_promote()")
        self._point("postgres", new.socket_dir)
        self.postgres = new

    @contextmanager
    def redis_demoted(self):
        """Redis is a replica within the block. Then the link moves to a new, empty primary."""
        old, new = self.valkey, self._service(Valkey)
        new.start()
        with Redis.from_url(old.uri) as client:
            client.replicaof("127.0.0.1", free_port())
        yield old
        self._point("valkey", new.socket_dir)
        self.valkey = new
        self.redis.connection_pool.disconnect()

    @contextmanager
    def redis_full(self):
        with Redis.from_url(self.valkey.uri) as client:
            client.config_set("maxmemory", 1)
            try:
                yield
            finally:
                client.config_set("maxmemory", 0)

    @contextmanager
    def frozen(self, service):
        parent = psutil.Process(service.child.pid)
        parent.send_signal(signal.SIGSTOP)
        family = [*parent.children(recursive=True), parent]
        _signal(family, signal.SIGSTOP)
        try:
            yield
        finally:
            _signal(family, signal.SIGCONT)

    def _start_standby(self):
        primary, standby = self.postgres, self._service(Postgres)
        primary.data_dir.path.chmod(0o711)  # Under root, PostgreSQL runs as another user.
        copy = [program("pg_basebackup"), "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        source = ["--host", primary.socket_dir, "--username", "postgres"]
        subprocess.run([*copy, *source, "--pgdata", standby.directory], check=True, env={})
        (standby.directory / ".s.PGSQL.5432.lock").unlink()
        standby.start()
        _configure(primary, "synchronous_standby_names", "*")
        in_step = "SELECT 1 FROM pg_stat_replication WHERE sync_state = 'sync' AND flush_lsn >= %s"
        eventually(lambda: _run(primary, in_step, "0/0"))
        ((written,),) = _run(primary, "SELECT pg_current_wal_lsn()")
        eventually(lambda: _run(primary, in_step, written))
        return standby

    def _service(self, kind):
        service = kind(self._exits.enter_context(DataDir(scratch_dir())), durable=False)
        self._exits.callback(service.stop)
        return service

    def _linked(self, service):
        return service.uri.replace(str(service.socket_dir), str(self._links / service.name))

    def _point(self, name, directory):
        (self._links / "next").symlink_to(directory)
        (self._links / "next").replace(self._links / name)


def _run(postgres, statement, *parameters):
    with psycopg.connect(postgres.uri, autocommit=True) as connection:
        cursor = connection.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else []


def _configure(postgres, name, value):
    _run(postgres, f"ALTER SYSTEM SET {name} = '{value}'")
    _run(postgres, "SELECT pg_reload_conf()")
    eventually(lambda: _run(postgres, f"SHOW {name}") == [(value,)])


def _signal(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
