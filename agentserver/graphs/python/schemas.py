"""A graph's types, as JSON Schemas."""

import logging
from collections.abc import Callable
from typing import Any, NotRequired

from pydantic import TypeAdapter
from typing_extensions import TypedDict, get_type_hints, is_typeddict

from agentserver.encoding import Json

logger = logging.getLogger(__name__)


def schemas_of(graph: Any) -> Json:
    context = _attempted(lambda: _declared(graph.context_schema))
    return {
        "input_schema": _attempted(graph.get_input_jsonschema, lambda: _built(graph, "input")),
        "output_schema": _attempted(graph.get_output_jsonschema, lambda: _built(graph, "output")),
        "state_schema": _attempted(lambda: _built(graph, "state"), graph.get_output_jsonschema),
        "config_schema": context,
        "context_schema": context,
    }


def _built(graph: Any, kind: str) -> Json | None:
    return _declared(getattr(graph.builder, f"{kind}_schema"))


def _declared(shape: Any) -> Json | None:
    if shape is None:
        return None
    if not is_typeddict(shape):
        return TypeAdapter(shape).json_schema()
    # Before Python 3.12 pydantic takes only the TypedDict of typing_extensions.
    hints = {
        name: hint if name in shape.__required_keys__ else NotRequired[hint]
        for name, hint in get_type_hints(shape).items()
    }
    rebuild: Any = TypedDict
    return TypeAdapter(rebuild(shape.__name__, hints)).json_schema()


def _attempted(*ways: Callable[[], Json | None]) -> Json | None:
    """A schema, or None if the state holds types that JSON Schema cannot express."""
    for generate in ways:
        try:
            return generate()
        except Exception as error:
            logger.debug("A schema cannot be generated: %s", error)
    return None
