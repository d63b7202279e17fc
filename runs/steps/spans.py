"""Steps as OpenTelemetry spans, under the GenAI conventions. They hold no payloads."""

from typing import TYPE_CHECKING

from agentserver.encoding import Json
from agentserver.telemetry import tracing
from runs.models import Run
from runs.steps.models import StepKind, StepStatus
from runs.steps.usage import Usage

if TYPE_CHECKING:
    from runs.steps.recorder import LiveStep

# LangChain's names for the providers to which the conventions give another.
_PROVIDERS = {
    "amazon_bedrock": "aws.bedrock",
    "azure": "azure.ai.openai",
    "google_genai": "gcp.gemini",
    "google_vertexai": "gcp.vertex_ai",
    "ibm": "ibm.watsonx.ai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}


def start(run: Run, step: "LiveStep") -> None:
    if tracing.tracer is None:
        return
    kind, details = "INTERNAL", step.details
    attributes: Json = {"gen_ai.conversation.id": str(run.thread_id), "run_id": str(run.pk)}
    if step.kind == StepKind.MODEL:
        name, kind = f"{details['operation']} {step.name}", "CLIENT"
        attributes |= {
            "gen_ai.operation.name": details["operation"],
            "gen_ai.provider.name": _PROVIDERS.get(details["provider"], details["provider"]),
            "gen_ai.request.model": step.name,
        }
    elif step.kind == StepKind.TOOL:
        name = f"execute_tool {step.name}"
        attributes |= {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": step.name}
    else:
        name, attributes["node"] = f"node {step.name}", step.nodes
    step.span = tracing.start(name, kind, step.parent and step.parent.span, attributes)


def end(step: "LiveStep", error: BaseException | None, used: Usage | None) -> None:
    if step.span is None or not step.span.is_recording():
        return
    failed = step.status == StepStatus.ERROR
    attributes: Json = {
        "status": str(step.status),
        "gen_ai.tool.call.id": step.details.get("tool_call_id"),
        "error.type": (type(error).__name__ if error else "_OTHER") if failed else None,
    }
    if step.first_token_at:
        attributes["gen_ai.response.time_to_first_chunk"] = step.first_token_at - step.started_at
    if used:
        attributes |= {
            "gen_ai.response.model": used.model,
            "gen_ai.usage.input_tokens": used.input_tokens,
            "gen_ai.usage.output_tokens": used.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": used.cached_tokens,
            "gen_ai.usage.cache_creation.input_tokens": used.cache_write_tokens or None,
            "gen_ai.usage.reasoning.output_tokens": used.reasoning_tokens,
            "cost_usd": None if used.cost_usd is None else float(used.cost_usd),
        }
    known = {name: value for name, value in attributes.items() if value is not None}
    tracing.describe(step.span, step.span.name, known, failed=failed)
    step.span.end()
