"""Reading a model call's usage from LangChain's result. A model may put anything there."""

from collections.abc import Mapping
from typing import Any

from langchain_core.outputs import LLMResult

from runs.steps.usage import Usage

_LONGEST_NAME = 200
_MOST_TOKENS = 10**12


def id_of(result: LLMResult | None) -> str:
    return getattr(_message(result), "id", None) or ""


def usage_of(result: LLMResult | None, model: str, provider: str) -> Usage | None:
    """What the call used, or None if LangChain answered it from its own cache."""
    message, output = _message(result), _mapping(result and result.llm_output)
    about = {**output, **_mapping(getattr(message, "response_metadata", None))}
    model = str(about.get("model_name") or about.get("model") or model)[:_LONGEST_NAME]
    counts = _mapping(getattr(message, "usage_metadata", None))
    if counts.get("total_cost") == 0:
        return None
    if not counts:
        counts = _mapping(about.get("token_usage") or about.get("usage"))
    if counts.keys().isdisjoint(("input_tokens", "prompt_tokens")):
        return Usage(model, provider)
    of_input = _mapping(counts.get("input_token_details"))
    return Usage(
        model,
        provider,
        input_tokens=_count(counts.get("input_tokens", counts.get("prompt_tokens"))),
        output_tokens=_count(counts.get("output_tokens", counts.get("completion_tokens"))),
        cached_tokens=_detail(of_input, "cache_read"),
        reasoning_tokens=_detail(_mapping(counts.get("output_token_details")), "reasoning"),
        # Anthropic's client gives the whole, or its two parts, and some versions give both.
        cache_write_tokens=max(
            _detail(of_input, "cache_creation"),
            _detail(of_input, "ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens"),
        ),
        cache_write_1h_tokens=_detail(of_input, "ephemeral_1h_input_tokens"),
    )


def _message(result: LLMResult | None) -> Any:
    """The first choice. If there are several, each repeats the usage of the whole call."""
    choices = result.generations[0] if result and result.generations else None
    return getattr(choices[0], "message", None) if choices else None


def _detail(details: Mapping[str, Any], *names: str) -> int:
    """OpenAI's client puts the service tier before a name, as in "flex_cache_read"."""
    return sum(_count(count) for name, count in details.items() if str(name).endswith(names))


def _count(given: Any) -> int:
    return int(given) if isinstance(given, int | float) and 0 <= given <= _MOST_TOKENS else 0


def _mapping(given: Any) -> Mapping[str, Any]:
    return given if isinstance(given, Mapping) else {}
