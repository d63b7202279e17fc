"""What staff typed into a field."""

from typing import Any

from django.http import QueryDict

from agentserver.api.errors import Invalid
from agentserver.api.parsers import parsed_json
from agentserver.encoding import storable


def read(form: QueryDict, field: str) -> str:
    """Browsers send each line break as CR LF."""
    return storable(form.get(field, "")).replace("\r\n", "\n")


def parsed(field: str, text: str) -> Any:
    try:
        return parsed_json(text.encode())
    except Invalid as error:
        raise Invalid(field + str(error.detail).removeprefix("body")) from None
