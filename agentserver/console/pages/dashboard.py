"""The admin's home page. To stay quick, every count is capped or comes from the rollup."""

from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import Min
from django.db.models.functions import Greatest
from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from agentserver.console import display, rollup
from agentserver.console.display import admin_url
from agentserver.console.pages import errors, interruptions, workers
from agentserver.console.reading import capped_count
from agentserver.console.site import page, render
from agentserver.console.tables import related
from crons import outcomes
from crons.models import Cron
from runs.models import Pause, Run, RunStatus, WorkerProcess
from threads.models import Thread
from threads.questions import answerable
from webhooks import outbox
from webhooks.models import Delivery


class Stat(NamedTuple):
    """One headline number on the dashboard."""

    label: str
    value: str
    note: str
    url: str
    tone: str = ""


@page("", "index", None)
def dashboard(request: HttpRequest) -> HttpResponse:
    if not request.user.has_perm("runs.view_run"):
        lead = "Your account may not see runs. The Auditor and Operator groups may."
        return render(request, "console/page.html", "Welcome", lead=lead)
    now, span = timezone.now(), request.GET.get("span", "")
    span = span if span in rollup.SPANS else "24h"
    return render(
        request,
        "console/dashboard.html",
        "Dashboard",
        lead=f"As of {now:%Y-%m-%d %H:%M:%S}. All times are UTC.",
        figures=[_queue(now), _longest_wait(now), _slots(), _waiting(), _crons(), _webhooks()],
        span=span,
        spans=rollup.SPANS,
        chart=_chart(rollup.bars(span, now)),
        errors=errors.ranking(request, now),
        workers=related(request, WorkerProcess, 8, "name", "status", "load", pk__in=workers.live()),
        stops=request.user.has_perm("runs.view_transition") and interruptions.stopped_runs()[:5],
    )


def _queue(now: datetime) -> Stat:
    pending = Run.objects.filter(status=RunStatus.PENDING)
    depth = capped_count(pending.filter(due_at__lte=now), 10_000)
    note = f"runs due, and {capped_count(pending.filter(due_at__gt=now))} delayed"
    return Stat("Queue depth", depth, note, admin_url("runs_run_changelist", status="due"))


def _longest_wait(now: datetime) -> Stat:
    """A run waits from when it became due or was requeued, and not while staff hold it back."""
    graphs, groups = (Pause.objects.filter(kind=kind).values("name") for kind in Pause.Kind)
    due = Thread.with_discarded.filter(ready_at__lte=now).order_by("ready_at")
    free = due.exclude(next_graph__in=graphs).exclude(next_group__in=groups)
    oldest = Run.objects.filter(pk__in=free.values("next_run_id")[:1000])
    since = oldest.aggregate(at=Min(Greatest("due_at", "updated_at")))["at"]
    tone = "warn" if since and (now - since).total_seconds() > 60 else ""
    wait = display.duration(now - since) if since else "0 s"
    url = admin_url("runs_run_changelist", status="due")
    return Stat("Oldest wait", wait, "for a free slot", url, tone)


def _slots() -> Stat:
    live = list(workers.live().values_list("active", "slots"))
    value = f"{sum(active for active, _ in live)} / {sum(slots for _, slots in live)}"
    note = f"on {len(live)} live worker{'' if len(live) == 1 else 's'}"
    url = admin_url("runs_workerprocess_changelist")
    return Stat("Slots in use", value, note, url, "" if live else "bad")


def _waiting() -> Stat:
    count = capped_count(answerable())
    return Stat(
        "Need a human", count, "waiting threads", admin_url("inbox"), _if_any(count, "warn")
    )


def _crons() -> Stat:
    count = capped_count(outcomes.failing(outcomes.with_outcome(Cron.objects.all())))
    url = admin_url("crons_cron_changelist", state="failing")
    return Stat("Failing crons", count, "at their last firing", url, _if_any(count, "bad"))


def _webhooks() -> Stat:
    failed = capped_count(Delivery.objects.filter(outbox.FAILING))
    note = f"{capped_count(Delivery.objects.filter(outbox.RETRYING))} still being retried"
    url = admin_url("webhooks_delivery_changelist", status=Delivery.Status.FAILED)
    return Stat("Failed webhooks", failed, note, url, _if_any(failed, "bad"))


def _if_any(count: str, tone: str) -> str:
    return "" if count == "0" else tone


def _chart(bars: list[rollup.Bar]) -> dict[str, Any]:
    highest = max(sum(bar.runs.values()) for bar in bars)
    whole = {"start": bars[0].start, "end": bars[-1].end}
    return {
        "highest": f"{highest:,}",
        "bars": [
            {
                "start": bar.start,
                "parts": [
                    {**_part(status, runs, bar.start, bar.end), "share": 100 * runs / highest}
                    for status, runs in bar.runs.items()
                    if runs
                ],
            }
            for bar in bars
        ],
        "totals": [
            _part(status, sum(bar.runs[status] for bar in bars), **whole)
            for status in rollup.STATUSES
        ],
    }


def _part(status: str, runs: int, start: datetime, end: datetime) -> dict[str, Any]:
    period = {"since": f"{start:%Y-%m-%dT%H:%M}", "until": f"{end:%Y-%m-%dT%H:%M}"}
    url = admin_url("runs_transition_changelist", status=status, **period)
    return {"status": status, "runs": f"{runs:,}", "url": url}
