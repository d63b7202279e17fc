"""Figures of the moment: the queue and workers from PostgreSQL, pools from each process."""

import os
import secrets
import time
from collections import Counter
from typing import Any

import orjson
from django.conf import settings
from django.db.models import Min, Sum
from django.db.models.functions import Now
from django.utils import timezone

from agentserver import db, project, redis
from agentserver.background.lifespan import Role
from runs.models import Lease, Run, RunStatus
from runs.queue import overview
from runs.queue.policy import PRIORITIES
from threads.models import Thread

OF_DEPLOYMENT = {
    "num_pending_runs": "Runs that wait, delayed ones included.",
    "num_running_runs": "Runs that a worker holds.",
    "queue_oldest_wait_seconds": "How long the longest-waiting startable run has been due.",
    "workers_max": "Slots of live workers.",
    "workers_active": "Slots in use.",
    "workers_available": "Free slots.",
}
OF_QUEUE = {
    "queue_slots_wanted": ("Slots in use, and those that waiting runs could use at once.", "graph"),
    "queue_unserved_runs": ("Runs that are due and that no live worker can take.", "graph"),
    "queue_priority_oldest_wait_seconds": ("The longest wait for a free slot.", "priority"),
}
"""Each has its help, and the name of its label."""
OF_PROCESS = {
    "pg_pool_max": "Most PostgreSQL connections allowed.",
    "pg_pool_size": "PostgreSQL connections opened.",
    "pg_pool_available": "Open PostgreSQL connections that are idle.",
    "redis_pool_max": "Most Redis connections allowed for reading streams.",
    "redis_pool_size": "Redis connections opened for reading streams.",
    "redis_pool_available": "Those of them that are idle.",
}

_STALE_SECONDS = 15
_FAMILY = secrets.token_hex(8)  # The same in every process that is forked from this one.


def of_deployment() -> dict[str, float]:
    live = overview.live_workers()
    workers = live.aggregate(slots=Sum("slots", default=0), active=Sum("active", default=0))
    oldest = Thread.objects.filter(ready_at__lte=Now()).aggregate(due=Min("ready_at"))["due"]
    return {
        "num_pending_runs": Run.objects.filter(status=RunStatus.PENDING).count(),
        "num_running_runs": Lease.objects.count(),
        "queue_oldest_wait_seconds": max(0, (timezone.now() - oldest).total_seconds())
        if oldest
        else 0,
        "workers_max": workers["slots"],
        "workers_active": workers["active"],
        "workers_available": max(0, workers["slots"] - workers["active"]),
    }


def of_queue() -> dict[str, dict[str, float]]:
    """The figures of `OF_QUEUE`, by the value of their label."""
    demand, now = overview.demand(), timezone.now()
    idle = dict.fromkeys(project.current().graphs, 0)
    return {
        "queue_slots_wanted": {**idle, **demand.slots},
        "queue_unserved_runs": {**idle, **demand.unserved},
        "queue_priority_oldest_wait_seconds": {
            str(priority): max(0, (now - demand.oldest.get(priority, now)).total_seconds())
            for priority in PRIORITIES
        },
    }


def of_process() -> dict[str, float]:
    opened, available = db.usage()
    readers: Any = redis.async_client().connection_pool
    idle = len(readers._available_connections)
    return {
        "pg_pool_max": settings.POSTGRES_POOL_SIZE,
        "pg_pool_size": opened,
        "pg_pool_available": available,
        "redis_pool_max": readers.max_connections,
        "redis_pool_size": idle + len(readers._in_use_connections),
        "redis_pool_available": idle,
    }


def report(role: Role) -> None:
    """Leave this process's figures where any API process can find them."""
    line = orjson.dumps([time.time(), role, of_process()]).decode()
    redis.client().hset(redis.key("pools"), f"{_FAMILY}:{os.getpid()}", line)


def by_role() -> dict[str, Counter[str]]:
    sums: dict[str, Counter[str]] = {}
    reported: Any = redis.client().hgetall(redis.key("pools"))
    for process, line in reported.items():
        at, role, figures = orjson.loads(line)
        if time.time() - at > _STALE_SECONDS:
            redis.client().hdel(redis.key("pools"), process)
        else:
            sums.setdefault(role, Counter()).update(figures)
    return sums
