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
    about |= _mapping(about.get("body"))  # The reply that the client then failed to parse.
    if named := about.get("model_name") or about.get("model"):
        model = model if named == model else _said_once(str(named))[:_LONGEST_NAME]
    counts = _mapping(getattr(message, "usage_metadata", None))
    if counts.get("total_cost") == 0:
        return None
    if not counts:
        counts = _mapping(about.get("token_usage") or about.get("usage"))
    if counts.keys().isdisjoint(("input_tokens", "prompt_tokens")):
        return Usage(model, provider)
    of_input, of_output = (
        _details(counts, "input", "prompt"),
        _details(counts, "output", "completion"),
    )
    return Usage(
        model,
        provider,
        input_tokens=_count(counts.get("input_tokens", counts.get("prompt_tokens"))),
        output_tokens=_count(counts.get("output_tokens", counts.get("completion_tokens"))),
        cached_tokens=_detail(of_input, "cache_read", "cached_tokens"),
        reasoning_tokens=_detail(of_output, "reasoning", "reasoning_tokens"),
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


def _said_once(name: str) -> str:
    """LangChain joins a stream's metadata, so a name in two chunks comes as "gpt-5gpt-5"."""
    return name[: (name + name).find(name, 1)]


def _details(counts: Mapping[str, Any], side: str, older_name: str) -> Mapping[str, Any]:
    """The breakdown of the input or the output, under LangChain's name or one of OpenAI's."""
    names = f"{side}_token_details", f"{side}_tokens_details", f"{older_name}_tokens_details"
    return _mapping(next(filter(None, map(counts.get, names)), None))


def _detail(details: Mapping[str, Any], *names: str) -> int:
    """OpenAI's client puts the service tier before a name, as in "flex_cache_read"."""
    return sum(_count(count) for name, count in details.items() if str(name).endswith(names))


def _count(given: Any) -> int:
    return int(given) if isinstance(given, int | float) and 0 <= given <= _MOST_TOKENS else 0


def _mapping(given: Any) -> Mapping[str, Any]:
    return given if isinstance(given, Mapping) else {}
