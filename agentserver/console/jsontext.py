"""JSON that staff typed into a field."""

from typing import Any

from agentserver.core.errors import Invalid
from agentserver.core.parsing import parsed_json


def parsed(field: str, text: str) -> Any:
    try:
        return parsed_json(text.encode())
    except Invalid as error:
        raise Invalid(field + str(error.detail).removeprefix("body")) from None
