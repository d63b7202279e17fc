"""The decorator for admin buttons that change something."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST
from rest_framework.exceptions import APIException

from agentserver.api.errors import describe_error
from agentserver.console import display, site


class ActionResult(NamedTuple):
    """The message to show after an action, and where to go if not back to the row's page."""

    message: str
    url: str | None = None


def action(route: str, name: str, back: str) -> Callable[[Callable[..., ActionResult]], site.View]:
    """Serve a POST that needs the permission `console.<name>`, in one transaction.

    `back` names the page where a refusal is shown. It takes the route's `pk`, if there is one.
    """

    def declare(work: Callable[..., ActionResult]) -> site.View:
        @wraps(work)
        def view(request: HttpRequest, **row: Any) -> HttpResponse:
            origin = display.admin_url(back, *row.values())
            try:
                with transaction.atomic():
                    done = work(request, **row)
            except APIException as error:
                messages.error(request, f"Nothing was done. {describe_error(error)[1]}")
                return redirect(origin)
            messages.success(request, done.message)
            return redirect(done.url or origin)

        return site.page(route, name, f"console.{name}")(require_POST(view))

    return declare
