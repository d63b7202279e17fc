"""How the admin says no: with a notice, in a person's words, on the page that they came from."""

import re
from urllib.parse import urlsplit

from django.conf import settings
from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import NoReverseMatch, reverse
from django.views import csrf
from rest_framework.exceptions import APIException

from agentserver.api.errors import describe_error
from agentserver.console import display, navigation, repeats

REFUSALS = (APIException, PermissionDenied, Http404)
NEEDS_A_BUTTON = "Nothing was done. That needs a click on its button."

_NOT_FOUND = re.compile(r"^(\w+) ([0-9a-f-]{36}) not found\.$")
_FIELD_NAME = re.compile(r"^([a-z_]+?)(?:_id)?: ")


def explain(error: Exception) -> tuple[int, str]:
    """A refusal's status, and its reason without the API's names for things."""
    if isinstance(error, PermissionDenied):
        return 403, str(error) or "Your account may not do this."
    if isinstance(error, Http404):
        return 404, "There is no such page."
    status, reason, _ = describe_error(error)
    if gone := _NOT_FOUND.match(reason):
        return status, f"There is no {gone[1].lower()} {gone[2]}. It may have been deleted."
    reason = _FIELD_NAME.sub(lambda name: f"{name[1].replace('_', ' ').capitalize()}: ", reason)
    return status, reason if reason.endswith((".", "?")) else f"{reason}."


def notice(
    request: HttpRequest, error: Exception, url: str, lead: str = "Nothing was done."
) -> HttpResponse:
    """Show why an action was refused, on the page `url`. A repeat goes where the first went."""
    if isinstance(error, repeats.Repeated):
        messages.warning(request, str(error.detail))
        return redirect(error.first.url or url)
    messages.error(request, f"{lead} {display.clipped(explain(error)[1], 1000)}")
    return redirect(url)


def send_back(request: HttpRequest, status: int, reason: str) -> HttpResponse | None:
    """Lead a browser back to a page that can show the reason, or give None if there is none.

    A request that has been sent back once goes no further than its section's list, so two pages
    that both refuse cannot send it round in circles.
    """
    if "text/html" not in request.headers.get("Accept", "") or not _referrer(request):
        return None
    is_post = request.method == "POST"
    told = not is_post and len(messages.get_messages(request)) > 0
    target = came_from(request)
    if not is_post and (told or not target or target == request.get_full_path()):
        target = navigation.section_url(request) if status in (404, 405) else None
    if not target or (target == request.get_full_path() and not is_post):
        return None
    if not told:
        reason = display.clipped(reason, 1000)
        messages.error(request, f"Nothing was done. {reason}" if is_post else reason)
    return redirect(target)


def came_from(request: HttpRequest) -> str | None:
    """The address of the admin page whose link or form made this request."""
    url = _referrer(request)
    return None if not url or url.startswith(reverse("admin:login")) else url


def stale_form(request: HttpRequest, reason: str = "") -> HttpResponse:
    """Answer a failed CSRF check. Signing in again, in any tab, outdates the forms of all."""
    try:
        is_ours = request.path.startswith(reverse("admin:index"))
    except NoReverseMatch:
        is_ours = False
    outdated = is_ours and settings.CSRF_COOKIE_NAME in request.COOKIES and "token" in reason
    if outdated and (url := _referrer(request)):
        messages.error(request, "Nothing was done, as the page was out of date. Please try again.")
        return redirect(url)
    return csrf.csrf_failure(request, reason)


def _referrer(request: HttpRequest) -> str | None:
    try:
        page = urlsplit(request.headers.get("Referer", ""))
    except ValueError:
        return None
    is_here = page.netloc in (request.get_host(), urlsplit(settings.PUBLIC_URL).netloc)
    if not (page.netloc and is_here and page.path.startswith(reverse("admin:index"))):
        return None
    return f"{page.path}?{page.query}" if page.query else page.path
