"""A whole deployment on one machine: services, migrations, two processes, and reloading."""

import socket
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from agentserver.embedded import loader
from agentserver.embedded.errors import EmbeddedError
from agentserver.embedded.launching import ForkingLauncher, Launcher
from agentserver.embedded.services import EmbeddedServices
from agentserver.embedded.supervisor import Command, Restarter, say, stop_together
from agentserver.embedded.watcher import Watcher
from agentserver.project import addresses, devservices, http
from agentserver.project.addresses import Address
from agentserver.project.config import read_project
from agentserver.project.env import ConfigError

TICK_SECONDS = 0.05
GRACE_PERIOD = "BG_JOB_SHUTDOWN_GRACE_PERIOD_SECS"
PROCESSES = "AGENTSERVER_WORKER_PROCESSES"
MOST_MEMORY = "AGENTSERVER_MAX_MEMORY_MB"
DEFAULT_GRACE_SECONDS = 3
SECONDS_TO_EXIT = 10


@dataclass(frozen=True)
class DevOptions:
    """The flags of `agentserver dev`, and the environment that it was started in."""

    config: Path
    data_dir: Path
    host: str
    port: int
    jobs: int | None
    reload: bool
    fork: bool
    environ: Mapping[str, str]
    settings: str | None = None
    pythonpath: str | None = None
    for_tests: bool = False

    @property
    def origin(self) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"


class _Reload(Exception):
    """The project changed, so whatever is starting or running is out of date."""


class DevServer:
    """Starts the services and the server's processes, and restarts them on each edit."""

    def __init__(self, options: DevOptions) -> None:
        self._options = options
        self._commands: list[Command] = []
        self._watcher: Watcher | None = None
        self._launcher = Launcher({})
        self._launcher_is_for: object = None
        self._restarter = Restarter()
        self._service_exits = ExitStack()
        self._given: tuple[Address, Address] | None = None
        self._for_node: dict[str, str] = {}
        self._migrated = False
        self._has_served = False
        self._grace_seconds: float = DEFAULT_GRACE_SECONDS

    def run(self) -> None:
        """Serves until KeyboardInterrupt. Raises if the first start fails."""
        self._project = read_project(self._options.config)
        _check_port(self._options.host, self._options.port)
        with self._service_exits:
            try:
                while True:
                    self._serve_until_edited()
            finally:
                self._launcher.close()

    def _serve_until_edited(self) -> None:
        try:
            self._start_or_explain()
            while True:
                self._tick()
                self._restarter.check(self._commands)
        except _Reload as edit:
            say(f"{edit} changed; reloading")
        finally:
            self._stop_commands()
            if self._watcher:
                self._watcher.close()

    def _start_or_explain(self) -> None:
        try:
            self._start()
        except (ConfigError, EmbeddedError) as error:
            if not self._has_served:
                raise
            self._stop_commands()
            say(f"{error}\nWaiting for the next edit.")

    def _start(self) -> None:
        self._watch()  # Before reading, so that the edit that mends a broken config is seen.
        project, self._project = self._project, read_project(self._options.config)
        if project != self._project:
            self._watch()
        self._for_node = loader.variables(self._project)
        self._start_services()
        # With Django apps of the project's own, any edit may bring a migration.
        own_apps = self._options.settings or self._variables().get("DJANGO_SETTINGS_MODULE")
        if own_apps or not self._migrated:
            self._migrate()
        self._start_processes()
        self._grace_seconds = float(self._environ()[GRACE_PERIOD])
        self._has_served = True
        url = self._url()
        say(
            f"\nAgent Server is ready\n  API    {url}\n  Docs   {url}/docs\n  Admin  {url}/admin/\n"
        )

    def _watch(self) -> None:
        if self._watcher:
            self._watcher.close()
        self._watcher = Watcher(self._project) if self._options.reload else None

    def _start_services(self) -> None:
        """Embeds whichever service is not given, which an edit to the env file can change."""
        variables = self._variables()
        postgres = addresses.POSTGRES.find(variables, lenient=True)
        redis = addresses.REDIS.find(variables, lenient=True)
        if (postgres, redis) == self._given:
            self._renew_launcher()
            return
        self._service_exits.close()
        self._given, self._migrated = None, False
        for reason in (*postgres.skipped, *redis.skipped):
            say(f"{reason}, so it is left to the app")
        data_dir = self._options.data_dir
        self._services = EmbeddedServices(
            data_dir,
            postgres=not postgres.uri,
            valkey=not redis.uri,
            durable=not self._options.for_tests,
        )
        self._renew_launcher()  # First, so that it loads while the services start.
        self._service_exits.enter_context(self._services)
        self._service_exits.enter_context(devservices.publish(data_dir, self._embedded()))
        self._given = postgres, redis

    def _renew_launcher(self) -> None:
        """Replace the launcher if the config, the environment or the code that it holds is old."""
        environ = self._environ()
        if (self._project, environ) == self._launcher_is_for and self._launcher.is_current():
            return
        self._launcher.close()
        self._launcher = (
            ForkingLauncher(environ, self._options.settings)
            if self._options.fork
            else Launcher(environ)
        )
        self._launcher_is_for = self._project, environ

    def _migrate(self) -> None:
        assert self._given
        if (given := self._given[0]).uri:
            database = addresses.describe_database(given.uri)
            say(f"Migrating the database {database}, which {given.variable} names")
        else:
            say(f"Migrating the embedded database in {self._services.postgres.directory}")
        command = self._spawn("migration", "preparedev")
        while command.running:
            self._tick()
        self._stop_commands()
        if command.child.poll():
            raise EmbeddedError("The database could not be prepared; the cause is above.")
        self._migrated = True

    def _start_processes(self) -> None:
        options = self._options
        jobs = [] if options.jobs is None else ["--n-jobs-per-worker", str(options.jobs)]
        api = "testapi" if options.for_tests else "devapi"
        self._spawn("api", api, "--host", options.host, "--port", str(options.port))
        self._spawn("worker", "worker", *jobs)
        while not all(command.ready for command in self._commands):
            self._tick()
            for command in self._commands:
                if not command.running:
                    raise EmbeddedError(f"The {command.name} did not start; the cause is above.")

    def _spawn(self, name: str, *arguments: str) -> Command:
        for_django = {
            "--settings": self._options.settings,
            "--pythonpath": self._options.pythonpath,
        }
        arguments += tuple(f"{flag}={value}" for flag, value in for_django.items() if value)
        hold = self._services.data_dir.held_by_children
        command = Command(name, partial(self._launcher.launch, arguments, hold))
        command.start()
        self._commands.append(command)
        return command

    def _environ(self) -> dict[str, str]:
        """The environment of a child process. Each applies the project's `env` under it."""
        grace = self._variables().get(GRACE_PERIOD, "").strip()
        return {
            "AGENTSERVER_SELF_URL": self._project.env.get("AGENTSERVER_SELF_URL", self._url()),
            # Only for the app, which finds it under `langgraph dev` too.
            "LANGGRAPH_API_URL": self._project.env.get("LANGGRAPH_API_URL", self._url()),
            **self._options.environ,
            **self._embedded(),
            **self._for_node,
            GRACE_PERIOD: grace or str(DEFAULT_GRACE_SECONDS),
            **self._worker_shape(),
            "AGENTSERVER_CONFIG": str(self._options.config),
            devservices.DATA_DIR: str(self._options.data_dir.absolute()),
            "AGENTSERVER_DEV_HOST": self._options.host,
            **self._isolation(),
        }

    def _isolation(self) -> dict[str, str]:
        """Keep a test's data, webhooks and calls from the deployment that the project names."""
        if not self._options.for_tests:
            return {}
        return {
            devservices.FOR_TESTS: "1",
            "AGENTSERVER_SELF_URL": self._url(),
            "AGENTSERVER_PUBLIC_URL": "",
        }

    def _worker_shape(self) -> dict[str, str]:
        """One process, since `dev` restarts the worker, unless a setting needs a supervisor."""
        given = self._variables()
        asked = any(given.get(name, "").strip() for name in (PROCESSES, MOST_MEMORY))
        return {} if asked else {PROCESSES: "0"}

    def _variables(self) -> dict[str, str]:
        """The environment as the user gave it."""
        return {**self._project.env, **self._options.environ}

    def _embedded(self) -> dict[str, str]:
        return addresses.embedded_variables(self._services.environ, self._variables())

    def _url(self) -> str:
        written = self._variables().get("MOUNT_PREFIX", "")
        return self._options.origin + http.mount_prefix_of(self._project, written.strip())

    def _tick(self) -> None:
        """Wait briefly, raise `_Reload` after an edit, and restart a service that has died."""
        time.sleep(TICK_SECONDS)
        if self._watcher and self._watcher.changed:
            raise _Reload(self._watcher.changed)
        if self._given:
            self._restarter.check(self._services.by_variable.values())

    def _stop_commands(self) -> None:
        commands, self._commands = self._commands, []
        stop_together(commands, self._grace_seconds + SECONDS_TO_EXIT)


def _check_port(host: str, port: int) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise EmbeddedError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. "
            "Stop what is using it, or choose another --host or --port."
        ) from None
