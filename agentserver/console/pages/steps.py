"""What a run's page shows of its steps, usage and failure, and the page of one tool step."""

from uuid import UUID

from django.http import HttpRequest, HttpResponse

from agentserver.api.errors import NotFound
from agentserver.background import eventloop
from agentserver.console import display, payloads, transcript, waterfall
from agentserver.console.pages import usage
from agentserver.console.reading import try_read
from agentserver.console.site import page, render, require
from agentserver.encoding import Json, plain
from runs.models import Run
from runs.steps import reading
from runs.steps.models import Failure, Step, StepKind

# Arguments and results are a conversation's content.
_VIEW_PAYLOADS = "threads.view_thread"


def of_run(request: HttpRequest, run: Run) -> Json:
    """The context of `_steps.html`. A part that cannot be read leaves the rest of the page."""
    may = request.user.has_perm
    asked = request.GET.get("steps", "")
    number = int(asked) if asked.isdecimal() and len(asked) < 10 else 1

    def steps() -> Json | None:
        return waterfall.page(run, number, costs=may(usage.VIEW), payloads=may(_VIEW_PAYLOADS))

    failures = Failure.objects.filter(pk=run.pk)
    used = reading.usage_of(run.thread_id, run.pk) if may(usage.VIEW) else None
    return {
        "waterfall": try_read(steps),
        "failure": try_read(failures.first).value if may("run_steps.view_failure") else None,
        "usage": used,
        # A template would take a model that is named "items" for the method.
        "usage_by_model": list(used["by_model"].items()) if used else [],
    }


@page("runs/<uuid:pk>/steps/<int:attempt>/<int:number>/", "tool_step", _VIEW_PAYLOADS)
def tool_step(request: HttpRequest, pk: UUID, attempt: int, number: int) -> HttpResponse:
    require(request, "runs.view_run")
    run = Run.objects.only("thread", "status", "attempt", "checkpoint_id").filter(pk=pk).first()
    tools = Step.objects.filter(run=pk, kind=StepKind.TOOL)
    if not (run and (step := tools.filter(attempt=attempt, number=number).first())):
        raise NotFound("There is no such tool step. It may have expired, or gone with its run.")
    reading.settle(run, [step])
    took = waterfall.length(step.ended_at - step.started_at) if step.ended_at else display.NOTHING
    return render(
        request,
        "console/tool_step.html",
        f"Tool {display.clipped(step.name, display.LONGEST_CELL)}",
        step=step,
        back=waterfall.address(step),
        found=try_read(_payloads, run, step),
        facts=[
            ("Run", display.reference(run.pk, "run_id")),
            ("Thread", display.reference(run.thread_id, "thread_id")),
            ("Attempt", step.attempt),
            ("Started", display.moment(step.started_at)),
            ("Took", took),
            ("Tool call", step.tool_call_id or display.NOTHING),
            ("Subgraph", step.namespace or display.NOTHING),
            ("Checkpoint", step.checkpoint_id or display.NOTHING),
        ],
    )


def _payloads(run: Run, step: Step) -> Json:
    found = eventloop.call(payloads.of(run, step))
    results = [found.result] if found.result else []
    said = transcript.from_values({"messages": plain(results)}).messages
    return {"call": found.call, "said": said, "written": found.written}
