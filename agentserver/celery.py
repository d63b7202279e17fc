"""The Celery app. Its messages are hints: what must be done is always written in PostgreSQL."""

import logging
import sys
from typing import Any
from urllib.parse import quote

from celery import Celery, signals
from celery.bin.base import CeleryOption
from celery.loaders.app import AppLoader
from django.conf import settings
from redis.connection import parse_url

from agentserver import startup
from agentserver.project.env import ConfigError

if not settings.configured:  # Imported by `celery -A agentserver`.
    startup.collect_garbage_less_often()
    try:
        startup.set_up()
    except ConfigError as error:
        sys.exit(f"agentserver: {error}")

# Kombu reads a Redis URI differently from redis-py, so it is given the parts.
_redis: dict[str, Any] = parse_url(settings.REDIS_URI) if settings.REDIS_URI else {}


def _broker_url() -> str:
    if not _redis:
        return "memory://"
    user, password = (quote(_redis.get(part, ""), safe="") for part in ("username", "password"))
    login, database = f"{user}:{password}@" if user or password else "", _redis.get("db", 0)
    if "path" in _redis:
        return f"redis+socket://{login}{quote(_redis['path'])}?virtual_host={database}"
    host = _redis.get("host", "localhost")
    host = f"[{host}]" if ":" in host else host
    return f"redis://{login}{host}:{_redis.get('port', 6379)}/{database}"


def _tls_options() -> dict[str, Any] | None:
    if not settings.REDIS_URI.startswith("rediss://"):
        return None
    given = {name: value for name, value in _redis.items() if name.startswith("ssl_")}
    return {"ssl_cert_reqs": "required", **given}


def _connection_options() -> dict[str, Any]:
    names = "socket_connect_timeout", "health_check_interval", "client_name"
    return {name: _redis[name] for name in names if name in _redis}


class _Loader(AppLoader):
    def read_configuration(self, env: str = "") -> None:
        """Read nothing, since CELERY_CONFIG_MODULE belongs to the app's own Celery."""


class _OwnCelery(Celery):
    """Ignores CELERY_BROKER_URL and its kin, which belong to a Celery of the app's own."""

    backend_cls = "disabled"

    def connection_for_read(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_read(url or _broker_url(), **options)

    def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_write(url or _broker_url(), **options)


# Celery's Django integration would close the database connection around every task.
app = _OwnCelery("agentserver", loader=_Loader, fixups=[])
app.conf.update(
    broker_url=_broker_url(),
    broker_use_ssl=_tls_options(),
    broker_transport_options={
        "global_keyprefix": f"{settings.REDIS_KEY_PREFIX}celery:",
        "ack_emulation": False,
        "socket_connect_timeout": 1,
        "socket_timeout": 5,
        "socket_keepalive": True,
        "max_retries": 0,
        **_connection_options(),
    },
    broker_connection_timeout=1,
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    broker_channel_error_retry=True,
    task_ignore_result=True,
    task_publish_retry=False,
    task_default_queue="runs",
    task_routes=["agentserver.background.periodic.route"],
    imports=["agentserver.serving.worker", "agentserver.serving.scheduler"],
    beat_scheduler="agentserver.serving.scheduler:Scheduler",
    # Tasks only wake the threads that do the work. The concurrency is the number of runs at once.
    worker_pool="solo",
    worker_concurrency=settings.N_JOBS_PER_WORKER,
    worker_redirect_stdouts=False,
    worker_cancel_long_running_tasks_on_connection_loss=False,
)
app.set_default()
app.user_options["worker"] |= {
    CeleryOption(
        ["--processes"], help="How many processes share the runs, or auto for one on each core."
    ),
    CeleryOption(["--graphs"], help="Execute only these graphs, as a,b."),
}


@signals.setup_logging.connect
def _keep_djangos_logging(loglevel: int | None, **_: Any) -> None:
    """Keep Django's logging setup. Celery's --loglevel applies only to its own lines."""
    logging.getLogger("celery").setLevel(loglevel or logging.WARNING)
