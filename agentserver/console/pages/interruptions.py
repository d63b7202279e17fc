"""Auditing runs that were stopped. These pages read the audit trail, which outlives the runs."""

from typing import Any

from django import forms
from django.db.models import OuterRef, Q, QuerySet, Subquery, TextField
from django.db.models.functions import Cast
from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.utils.html import format_html

from agentserver.api.errors import BadRequest, NotFound
from agentserver.console import (
    audit,
    display,
    exports,
    filters,
    formtext,
    in_flight,
    reading,
)
from agentserver.console.actions import ActionResult, action
from agentserver.console.models import StaffAction
from agentserver.console.search.box import Searchable
from agentserver.console.search.matching import is_named
from agentserver.console.site import page, render
from agentserver.console.tables import related
from agentserver.encoding import Json
from assistants.models import Assistant
from runs.audit import CRON_ACTOR
from runs.models import STOPPED, UNFINISHED, Cause, Run, RunStatus, Transition

_VIEW = "runs.view_transition"
_LONGEST_NOTE = 4000
_CAUSES = {
    Cause.USER: "A client cancelled or deleted it",
    Cause.STAFF: "A staff member stopped it",
    Cause.STRATEGY: "A newer run replaced it",
    Cause.PARENT: "The run that waited for it was stopped",
    Cause.DISCONNECT: "Its client disconnected",
    Cause.TIMEOUT: "It ran out of time",
    Cause.LOST_LEASE: "Its worker died or froze",
    Cause.SHUTDOWN: "Its worker shut down",
}
_EXPORTED = (
    *("at", "run_id", "thread_id", "assistant_id", "assistant_name", "user_id", "status"),
    *("cause", "actor", "superseded_by", "checkpoint_id", "worker", "attempt"),
    *("reviewed_by", "reviewed_at", "review_note"),
)


class StopFilters(Searchable):
    cause = filters.choice((cause.value, cause.label) for cause in _CAUSES)
    assistant_id = filters.assistant()
    user_id = forms.CharField(label="User")
    since = filters.time("From")
    until = filters.time("Until")
    reviewed = filters.choice([("no", "No"), ("yes", "Yes")])
    lookups = {"since": "at__gte", "until": "at__lt"}

    def by_user_id(self, found: QuerySet, name: str) -> QuerySet:
        return found.filter(is_named("user_id", name))

    def by_reviewed(self, found: QuerySet, answer: str) -> QuerySet:
        if answer == "no":
            return found.filter(reviewed_by=None)
        reviewed = StaffAction.objects.filter(action=StaffAction.REVIEW).values("run_id")
        return found.filter(run_id__in=reviewed).exclude(reviewed_by=None)


def stopped_runs() -> QuerySet:
    """The audit rows of stopped runs, newest first, each with its latest review.

    To delete a run stops it only if it had not ended, which the row before tells.
    """
    names = Assistant.objects.filter(pk=OuterRef("assistant_id")).values("name")
    earlier = Transition.objects.filter(run_id=OuterRef("run_id"), pk__lt=OuterRef("pk"))
    found = Transition.objects.alias(before=Subquery(earlier.order_by("-pk").values("status")[:1]))
    cut_short = ~Q(status=Transition.DELETED) | Q(before__in=(*UNFINISHED, Transition.CANCELLING))
    reviews = _reviews(OuterRef("pk"), OuterRef("run_id"), OuterRef("at")).order_by("-pk")
    return (
        found.filter(STOPPED, cut_short)
        .order_by("-at")
        .annotate(
            assistant_name=Subquery(names),
            reviewed_by=Subquery(reviews.values("staff")[:1]),
            reviewed_at=Subquery(reviews.values("at")[:1]),
            stored_note=Subquery(reviews.values(text=Cast("note", TextField()))[:1]),
        )
    )


def _reviews(pk: Any, run_id: Any, at: Any) -> QuerySet:
    """The reviews of one stop. One that names no stop covers all that its run had had by then."""
    covers = Q(transition_id=pk) | Q(transition_id=None, at__gte=at)
    return StaffAction.objects.filter(covers, action=StaffAction.REVIEW, run_id=run_id)


@page("interruptions/", "interruptions", _VIEW)
def list_page(request: HttpRequest) -> HttpResponse:
    chosen = StopFilters.of(request)
    return render(
        request,
        "console/interruptions.html",
        "Interrupted runs",
        status=chosen.status_code,
        filters=chosen,
        page=reading.page_of(request, chosen.narrow(stopped_runs()), "-at"),
    )


@page("interruptions/export.<slug:kind>", "export_interruptions", _VIEW)
def export(request: HttpRequest, kind: str) -> HttpResponseBase:
    if kind not in exports.FORMATS:
        raise NotFound(f"The formats are {' and '.join(exports.FORMATS)}.")
    if not (chosen := StopFilters.of(request)).is_valid():
        raise BadRequest(f"These filters are not valid: {', '.join(chosen.errors)}.")
    audit.record(request, "export", "Interrupted runs", _export_note(kind, chosen))
    batches = reading.batches(chosen.narrow(stopped_runs()), "-at")
    records = ([_record(stop) for stop in batch] for batch in batches)
    return exports.download("interrupted-runs", kind, _EXPORTED, records)


def _export_note(kind: str, chosen: StopFilters) -> str:
    given = [f"{field.label}: {field.value()}." for field in chosen if field.value()]
    return " ".join([f"{kind.upper()}.", *(given or ["All records."])])


def _record(stop: Any) -> Json:
    if stop.status == RunStatus.PENDING:
        stop.status = "requeued"
    stop.review_note = reading.decode_raw(stop.stored_note)
    return {name: getattr(stop, name) for name in _EXPORTED}


@page("interruptions/<int:pk>/", "interruption", _VIEW)
def detail_page(request: HttpRequest, pk: int) -> HttpResponse:
    stop = _stop(pk)
    actions = _reviews(stop.pk, stop.run_id, stop.at)
    reviews = actions.defer("note").annotate(stored=reading.RawJson("note")).order_by("pk")
    columns = ("at", "status", "cause", "actor")
    return render(
        request,
        "console/interruption.html",
        f"Run {display.short(stop.run_id)}",
        stop=stop,
        why=_CAUSES.get(stop.cause, stop.cause),
        stopped_by=_stopped_by(stop),
        status_now=Run.objects.filter(pk=stop.run_id).values_list("status", flat=True).first(),
        in_flight=in_flight.of(request, stop),
        history=related(request, Transition, 50, *columns, run_id=stop.run_id),
        reviews=[(review, reading.decode_raw(review.stored)) for review in reviews],
        longest_note=_LONGEST_NOTE,
    )


def _stopped_by(stop: Transition) -> str:
    """The HTML that names who or what stopped a run."""
    # A user may have a name that looks like a cron's, and 0.1.0 named no cron at all.
    by_crons = Transition.objects.filter(cause=Cause.CRON)
    if stop.superseded_by and by_crons.filter(run_id=stop.superseded_by).exists():
        if not stop.actor.startswith(CRON_ACTOR):
            return "A cron"
        cron = display.reference(stop.actor.removeprefix(CRON_ACTOR), "cron_id")
        return format_html("Cron {}", cron)
    if stop.cause == Cause.PARENT:
        return format_html("Run {}", display.reference(stop.actor, "run_id"))
    by_a_client = stop.cause in (Cause.USER, Cause.STRATEGY, Cause.DISCONNECT)
    nobody = "An unauthenticated client" if by_a_client else "The server"
    return display.clipped(stop.actor, 200) or nobody


@action("interruptions/<int:pk>/review/", "review_run", back="interruption")
def review(request: HttpRequest, pk: int) -> ActionResult:
    stop, note = _stop(pk), formtext.read(request.POST, "note").strip()
    if len(note) > _LONGEST_NOTE:
        raise BadRequest(f"A note holds at most {_LONGEST_NOTE} characters.")
    ids = {"thread_id": stop.thread_id, "run_id": stop.run_id, "transition_id": stop.pk}
    audit.record(request, StaffAction.REVIEW, f"Run {stop.run_id}", note, **ids)
    return ActionResult("Marked as reviewed.")


def _stop(pk: int) -> Any:
    if not (stop := stopped_runs().filter(pk=pk).first()):
        raise NotFound("There is no such record. It may be past retention.")
    return stop
