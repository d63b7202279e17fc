"""The optional request rate of each caller, counted in Redis across API processes."""

import hashlib
import time
from typing import Any

from django.conf import settings
from django.core.cache import cache
from rest_framework.request import Request
from rest_framework.throttling import BaseThrottle


def counted(key: str, seconds: int) -> int:
    """Add one to a count that lasts so long. It is zero while Redis is down."""
    cache.add(key, 0, timeout=seconds)
    try:
        return cache.incr(key) or 0
    except ValueError:
        return 0  # The key went between the two calls.


class PerCaller(BaseThrottle):
    """Counts by the clock's minute. DRF's own throttles lose counts under concurrency."""

    def allow_request(self, request: Request, view: Any) -> bool:
        if view.public:
            return True
        who = view.caller.identity or request.META.get("REMOTE_ADDR", "")
        key = f"rate:{int(time.time() // 60)}:{hashlib.sha256(who.encode()).hexdigest()}"
        return counted(key, 120) <= settings.REQUESTS_PER_MINUTE

    def wait(self) -> float:
        return 60 - time.time() % 60
