"""The sign-in form, with a limit on guessing. While Redis is down there is no limit."""

import hashlib
from typing import Any

from django.contrib.admin.forms import AdminAuthenticationForm
from django.core.cache import cache
from django.core.exceptions import ValidationError

from agentserver.api.throttle import increment

WINDOW_SECONDS = 300
MOST_FROM_ONE_ADDRESS = 10
MOST_FROM_ANYWHERE = 100


class SignInForm(AdminAuthenticationForm):
    throttled = False

    def clean(self) -> dict[str, Any]:
        """Count the attempt and then check the password, so that parallel guesses all count."""
        limits = self._limits()
        # An address that is past its own limit uses up no more of the name's.
        self.throttled = any(increment(key, WINDOW_SECONDS) > most for key, most in limits.items())
        if self.throttled:
            minutes = WINDOW_SECONDS // 60
            raise ValidationError(f"Too many failed attempts. Try again in {minutes} minutes.")
        cleaned = super().clean()
        if self.get_user():
            cache.delete_many(list(limits))
        return cleaned

    def _limits(self) -> dict[str, int]:
        name = hashlib.sha256(self.cleaned_data.get("username", "").encode()).hexdigest()
        address = self.request.META.get("REMOTE_ADDR", "") if self.request else ""
        return {
            f"sign-in:{name}:{address}": MOST_FROM_ONE_ADDRESS,
            f"sign-in:{name}": MOST_FROM_ANYWHERE,
        }
