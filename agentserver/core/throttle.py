"""The optional request rate of each caller, counted in Redis across API processes."""

import hashlib
import time
from typing import Any

from django.conf import settings
from django.core.cache import cache
from rest_framework.request import Request
from rest_framework.throttling import BaseThrottle


class PerCaller(BaseThrottle):
    """Counts by the clock's minute. DRF's own throttles lose counts under concurrency."""

    def allow_request(self, request: Request, view: Any) -> bool:
        if view.public:
            return True
        who = view.caller.identity or request.META.get("REMOTE_ADDR", "")
        key = f"rate:{int(time.time() // 60)}:{hashlib.sha256(who.encode()).hexdigest()}"
        cache.add(key, 0, timeout=120)
        try:
            count = cache.incr(key)
        except ValueError:
            return True  # Redis was emptied between the two calls.
        return (count or 0) <= settings.REQUESTS_PER_MINUTE

    def wait(self) -> float:
        return 60 - time.time() % 60
