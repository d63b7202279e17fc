"""The dashboard's ranking of the last day's errors."""

from collections import Counter
from datetime import datetime, timedelta

from django.http import HttpRequest

from agentserver.console import display
from agentserver.encoding import Json
from runs.steps.models import Failure

_MOST_COUNTED = 10_000
_MOST_SHOWN = 8


def ranking(request: HttpRequest, now: datetime) -> Json | None:
    """The commonest errors by kind and node, or None if the user may not see failures."""
    if not request.user.has_perm("run_steps.view_failure"):
        return None
    since = now - timedelta(days=1)
    recent = Failure.objects.filter(at__gte=since).order_by("-at")
    found = list(recent.values_list("kind", "node", "at")[:_MOST_COUNTED])
    latest = {(kind, node): at for kind, node, at in reversed(found)}
    counts = Counter((kind, node) for kind, node, _ in found)
    rows = [
        {
            "kind": kind,
            "node": node,
            "runs": runs,
            "latest": latest[kind, node],
            "url": display.admin_url(
                "run_steps_failure_changelist",
                kind=kind,
                node=node,
                since=f"{since:%Y-%m-%dT%H:%M}",
            ),
        }
        for (kind, node), runs in counts.most_common(_MOST_SHOWN)
    ]
    return {"rows": rows, "only_latest": len(found) == _MOST_COUNTED and _MOST_COUNTED}
