"""The admin's pages that export and erase a user."""

import logging
import secrets

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import redirect
from rest_framework.exceptions import APIException

from agentserver.api.errors import Conflict, Invalid, NotFound
from agentserver.console import display, exports, filters, refusals, repeats
from agentserver.console.models import StaffAction
from agentserver.console.privacy import erasing, exporting
from agentserver.console.privacy.holdings import Holdings, subject_of, uuids
from agentserver.console.site import page, render

logger = logging.getLogger(__name__)

_ERASE, _EXPORT = "console.erase_user", "console.export_user"
_NOTHING_HELD = "The server holds nothing for this identity."
_MOST_LINKS = 20


class Lookup(filters.Filters):
    identity = forms.CharField(strip=False)


@page("privacy/export/", "export_user", _EXPORT)
def export(request: HttpRequest) -> HttpResponseBase:
    if request.method != "POST":
        return _preview(request, "console/export_user.html", "Export a user")
    held = Holdings(request.GET.get("identity", ""))
    exporting.record(held.identity, request.user.get_username())
    return StreamingHttpResponse(
        exporting.lines(held),
        content_type=exports.FORMATS["jsonl"],
        headers={"Content-Disposition": 'attachment; filename="user-export.jsonl"'},
    )


@page("privacy/erase/", "erase_user", _ERASE)
def erase(request: HttpRequest) -> HttpResponse:
    """Show what would go, or erase it.

    The identity is in the address and not among the fields, of which the repeat guard keeps a hash.
    """
    if request.method != "POST":
        return _preview(request, "console/erase_user.html", "Erase a user")
    identity, staff = request.GET.get("identity", ""), request.user.get_username()
    try:
        if not request.POST.get("confirmation"):
            raise Invalid("Look the user up, and confirm on that page.")
        preview = erasing.Preview.of(Holdings(identity))
        with repeats.once(request, request.path) as receipt:
            if preview.is_empty:
                raise Conflict(_NOTHING_HELD)
            pseudonym = erasing.begin(preview, staff)
            receipt.url = display.admin_url("erasure", pseudonym)
    except APIException as error:
        return refusals.notice(request, error, request.get_full_path())
    try:
        shared_too = "shared_threads" in request.POST
        erasing.carry_out(identity, pseudonym, preview, staff, shared_too=shared_too)
    except Exception as error:
        logger.exception("The erasure %s stopped", pseudonym)
        reason = display.clipped(refusals.explain(error)[1], 1000)
        messages.error(request, f"The erasure stopped part-way. {reason} Erase again to finish it.")
        return redirect(request.get_full_path())
    return redirect(receipt.url)


@page("privacy/erase/<slug:pseudonym>/", "erasure", _ERASE)
def erasure(request: HttpRequest, pseudonym: str) -> HttpResponse:
    rows = StaffAction.objects.filter(
        subject=subject_of(pseudonym), action__in=(erasing.BEGUN, erasing.DONE)
    )
    if not (found := {row.action: row for row in rows}):
        raise NotFound("There is no such erasure. It may be past retention.")
    return render(
        *(request, "console/erasure.html", "Erasure"),
        pseudonym=pseudonym,
        begun=found.get(erasing.BEGUN),
        done=found.get(erasing.DONE),
    )


def _preview(request: HttpRequest, template: str, title: str) -> HttpResponse:
    lookup, preview = Lookup.of(request), None
    if identity := lookup.is_valid() and lookup.cleaned_data["identity"]:
        try:
            preview = erasing.Preview.of(Holdings(identity))
        except Invalid as error:
            lookup.add_error("identity", str(error.detail))
    return render(
        *(request, template, title),
        status=lookup.status_code,
        lead="Give the identity exactly as your auth handler returns it, letter case included.",
        filters=lookup,
        identity=identity,
        preview=preview,
        shared=uuids(preview.shared)[:_MOST_LINKS] if preview else [],
        context_stays=erasing.CONTEXT_STAYS,
        nothing_held=_NOTHING_HELD,
        confirmation=secrets.token_hex(16),
    )
