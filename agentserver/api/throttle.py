"""The optional request rate of each caller, counted in Redis across API processes."""

import hashlib
import time
from typing import Any

from django.conf import settings
from django.core.cache import cache
from rest_framework.request import Request
from rest_framework.throttling import BaseThrottle

from agentserver import redis


def increment(key: str, seconds: int) -> int:
    """Add one to a counter that expires after `seconds`. It returns 0 while Redis is down."""
    if redis.is_silent():
        return 0
    cache.add(key, 0, timeout=seconds)
    try:
        return cache.incr(key) or 0
    except ValueError:
        return 0  # The key went between the two calls.


def forget(who: str) -> None:
    """Remove a caller's counters, whose keys would confirm a guess at who they are."""
    cache.delete_many([_key(who, minutes_ago) for minutes_ago in range(4)])


def _key(who: str, minutes_ago: int = 0) -> str:
    minute = int(time.time() // 60) - minutes_ago
    return f"rate:{minute}:{hashlib.sha256(who.encode()).hexdigest()}"


class PerCaller(BaseThrottle):
    """Limits each caller's requests per minute. DRF's throttles lose concurrent counts."""

    def allow_request(self, request: Request, view: Any) -> bool:
        if view.public:
            return True
        who = view.caller.identity or request.META.get("REMOTE_ADDR", "")
        return increment(_key(who), 120) <= settings.REQUESTS_PER_MINUTE

    def wait(self) -> float:
        return 60 - time.time() % 60
