"""The Celery app. Its messages are hints: what must be done is always written in PostgreSQL."""

from celery import Celery
from django.conf import settings


def _broker_url(uri: str) -> str:
    if uri.startswith("unix://"):
        return uri.replace("unix://", "redis+socket://").replace("?db=", "?virtual_host=")
    return uri or "memory://"


# Celery's Django integration would close the database connection around every task.
app = Celery("agentserver", fixups=[])
app.conf.update(
    broker_url=_broker_url(settings.REDIS_URI),
    broker_transport_options={
        "global_keyprefix": f"{settings.REDIS_KEY_PREFIX}celery:",
        "ack_emulation": False,
        "socket_connect_timeout": 1,
        "socket_timeout": 5,
        "socket_keepalive": True,
        "max_retries": 0,
    },
    broker_connection_timeout=1,
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    broker_channel_error_retry=True,
    task_ignore_result=True,
    task_publish_retry=False,
    worker_enable_remote_control=False,
    worker_hijack_root_logger=False,
    worker_redirect_stdouts=False,
    worker_cancel_long_running_tasks_on_connection_loss=False,
)
app.set_default()
