"""Reading text and JSON that staff typed into a form."""

from typing import Any

from django.http import QueryDict

from agentserver.api.errors import Invalid
from agentserver.api.parsers import parse_json
from agentserver.encoding import storable


def read(form: QueryDict, field: str) -> str:
    """A field's text, with the browser's CR LF line breaks made LF."""
    return storable(form.get(field, "")).replace("\r\n", "\n")


def parse_json_field(field: str, text: str) -> Any:
    """Parse a field's JSON. An error names the field."""
    try:
        return parse_json(text.encode())
    except Invalid as error:
        raise Invalid(field + str(error.detail).removeprefix("body")) from None
