"""Admin buttons that change something: each takes effect once, or says why it did not."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NamedTuple

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from langgraph_sdk import Auth
from rest_framework.exceptions import APIException

from agentserver.console import display, refusals, repeats, site

_NOTHING_DONE = "Nothing was done."


class ActionResult(NamedTuple):
    """The message to show after an action, and where to go if not back to the row's page."""

    message: str
    url: str | None = None


class NeedsConfirmation(Exception):
    """Undoes an action, and leads to the page that warns of what it would do."""

    def __init__(self, url: str) -> None:
        self.url = url


def action(
    route: str,
    name: str,
    back: str,
    permission: str | None = None,
    prepare: Callable[..., dict[str, Any]] | None = None,
) -> Callable[[Callable[..., ActionResult]], site.View]:
    """Serve a POST with `perform`. It needs `permission`, which is `console.<name>` by default.

    `back` names the page where a refusal is shown. It takes the route's `pk`, if there is one.
    `prepare` gives more arguments. It comes before the transaction, so it may run user code.
    """

    def declare(work: Callable[..., ActionResult]) -> site.View:
        @wraps(work)
        def view(request: HttpRequest, **row: Any) -> HttpResponse:
            origin = display.admin_url(back, *row.values())
            if request.method != "POST":
                messages.error(request, refusals.NEEDS_A_BUTTON)
                return redirect(origin)
            try:
                prepared = prepare(request, **row) if prepare else {}
            except (APIException, Auth.exceptions.HTTPException) as error:
                return refusals.notice(request, error, origin, _NOTHING_DONE)
            return perform(request, origin, partial(work, request, **row, **prepared))

        return site.page(route, name, permission or f"console.{name}")(view)

    return declare


def perform(
    request: HttpRequest,
    origin: str,
    work: Callable[[], ActionResult],
    refused: str = _NOTHING_DONE,
) -> HttpResponse:
    """Do a form's work once, in one transaction, and show the result or the refusal."""
    try:
        with repeats.once(request, origin) as receipt:
            done = work()
            receipt.url = done.url or origin
    except NeedsConfirmation as warning:
        return redirect(warning.url)
    except APIException as error:
        return refusals.notice(request, error, origin, refused)
    messages.success(request, done.message)
    return redirect(receipt.url)
