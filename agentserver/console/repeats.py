"""The guard that lets a form take effect once, however often or by whomever it is sent.

Two requests are the same if they post the same fields to the same address. The second is a repeat
if its page was opened before the first took effect, or if it follows the first so closely that it
is the other half of a double click.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from django import forms
from django.db import transaction
from django.http import HttpRequest
from django.utils.crypto import salted_hmac

from agentserver import db
from agentserver.api.errors import Conflict
from agentserver.console.models import Receipt
from agentserver.encoding import dumps

FIELD = "opened"
DOUBLE_CLICK = timedelta(seconds=5)

_LOCK = "SELECT pg_advisory_xact_lock(hashtextextended('admin ' || %(name)s, 0))"


class Repeated(Conflict):
    """The same form has taken effect already. `first` is the receipt of that time."""

    def __init__(self, request: HttpRequest, first: Receipt) -> None:
        who = "you" if first.staff == request.user.get_username() else first.staff
        super().__init__(f"Not done again: {who} did this already, at {first.at:%H:%M:%S} UTC.")
        self.first = first


def stamp(request: HttpRequest) -> str:
    """The value of a form's `FIELD`: when its page was opened, on the database's clock."""
    if "opened_at" not in vars(request):
        vars(request)["opened_at"] = db.now().isoformat()
    return vars(request)["opened_at"]


def lock(name: str) -> None:
    """Keep out others who ask for this name, until the transaction ends."""
    db.execute(_LOCK, {"name": name})


@contextmanager
def once(request: HttpRequest, subject: str) -> Iterator[Receipt]:
    """Open the transaction of a form's effect, or raise `Repeated`.

    `subject` names what is acted on, such as the address of its page. If the block raises, the
    form has not taken effect, and may be sent again.
    """
    with transaction.atomic():
        lock(digest := _digest(request))
        first = Receipt.objects.filter(pk=digest).first()
        if first and _is_repeat(request, first):
            raise Repeated(request, first)
        receipt = Receipt(digest=digest, subject=subject, staff=request.user.get_username())
        yield receipt
        receipt.at = db.now()
        receipt.save()


def _digest(request: HttpRequest) -> str:
    ignored = (FIELD, "csrfmiddlewaretoken")
    fields = sorted(each for each in request.POST.lists() if each[0] not in ignored)
    return salted_hmac(__name__, dumps([request.path, fields]), algorithm="sha256").hexdigest()


def _is_repeat(request: HttpRequest, first: Receipt) -> bool:
    if (opened := _opened(request)) and opened < first.at:
        return True
    # To pause, resume and pause again is no double click, however quick.
    later = Receipt.objects.filter(subject=first.subject, at__gt=first.at)
    return db.now() - first.at < DOUBLE_CLICK and not later.exists()


def _opened(request: HttpRequest) -> datetime | None:
    try:
        return forms.DateTimeField().clean(request.POST.get(FIELD))
    except forms.ValidationError:
        return None
