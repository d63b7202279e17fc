"""Telling a `Recorder` what a graph in Node does. `agentserver/node/src/steps.mts` reports it."""

import asyncio

from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, LLMResult

from agentserver.encoding import Json
from agentserver.node import errors
from runs.steps import replies
from runs.steps.models import StepKind
from runs.steps.recorder import LiveStep, Recorder
from runs.steps.usage import Usage
from runs.steps.writer import LONGEST_WAIT_SECONDS


class ReportedSteps:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._open: dict[str, LiveStep] = {}
        self._counted: set[str] = set()
        """The ids of the replies so far. A model that wraps another reports the same one."""

    @property
    def nodes(self) -> list[str]:
        """The innermost nodes that are under way, as in "outer/inner"."""
        paths = {step.nodes for step in self._open.values()} - {""}
        return sorted(one for one in paths if not any(two.startswith(f"{one}/") for two in paths))

    async def take(self, report: Json) -> None:
        """Record a start or an end. It raises `RunLimitReached` if a step may not begin."""
        if self._start(report) if "kind" in report else self._end(report):
            stored = asyncio.wrap_future(self._recorder.stored())
            await asyncio.wait([stored], timeout=LONGEST_WAIT_SECONDS)

    def _start(self, report: Json) -> bool:
        """Tells whether the graph must wait until the step is stored."""
        kind, parent = report["kind"], self._open.get(report.get("parent", ""))
        details = {"tool_call_id": None} if kind == StepKind.TOOL else {}
        details |= report.get("details", {})
        self._open[report["id"]] = self._recorder.start(
            kind, str(report["name"]), parent, **details
        )
        return kind == StepKind.TOOL

    def _end(self, report: Json) -> bool:
        if not (step := self._open.get(report["id"])):
            return False
        if report["status"] == "first_token":
            self._recorder.first_token(step)
            return False
        del self._open[report["id"]]
        for name, value in report.get("details", {}).items():
            step.details[name] = step.details.get(name) or value
        error = errors.thrown(report["error"]) if "error" in report else None
        used = self._usage(step, report["reply"]) if "reply" in report else None
        self._recorder.end(step, report["status"], error, used)
        return bool(used and used.is_measured)

    def _usage(self, step: LiveStep, reply: Json) -> Usage | None:
        is_wrapper = reply.get("id") in self._counted
        if any(each.kind == StepKind.MODEL for each in self._open.values()):
            self._counted.add(reply.get("id") or "")
        else:
            self._counted.clear()
        message = AIMessage.model_construct(
            content="",
            usage_metadata=reply.get("usage"),
            response_metadata={"model": reply.get("model")},
        )
        result = LLMResult(generations=[[ChatGeneration.model_construct(message=message)]])
        return None if is_wrapper else replies.usage_of(result, step.name, step.details["provider"])
