"""How routes are named, summed up and grouped, and their path parameters typed in OpenAPI."""

import re
from typing import Any
from uuid import UUID

from drf_spectacular.openapi import AutoSchema
from drf_spectacular.utils import OpenApiParameter

UUID_PARAMETERS = ("thread_id", "run_id", "cron_id", "checkpoint_id")


class RouteSchema(AutoSchema):
    def get_operation_id(self) -> str:
        return "_".join([self.method.lower(), *re.findall(r"\w+", self.path)])

    def get_summary(self) -> str:
        return self._sentences()[0].removesuffix(".").replace("`", "")  # It is not Markdown.

    def get_description(self) -> str:  # type: ignore[override]
        return "".join(self._sentences()[1:])

    def get_tags(self) -> list[str]:
        """The innermost resource in the path, so that a thread's runs are among the runs."""
        parts = self.path.split("/")
        return [next((name for name in ("crons", "runs") if name in parts), parts[1])]

    def _sentences(self) -> list[str]:
        """The first sentence of the handler's docstring, and then the rest."""
        return re.split(r"(?<=\.)\s+", super().get_description(), maxsplit=1)

    def _get_request_body(self, direction: Any = "request") -> Any:
        if self.method != "DELETE":
            return super()._get_request_body(direction)
        # The library describes no body for DELETE, and the store's route needs one.
        self.method = "POST"
        try:
            return super()._get_request_body(direction)
        finally:
            self.method = "DELETE"

    def get_auth(self) -> list[Any]:
        return []  # The document's security comes from the project's config.

    def get_override_parameters(self) -> list[Any]:
        return [
            OpenApiParameter(name, UUID if name in UUID_PARAMETERS else str, "path")
            for name in re.findall(r"{(\w+)}", self.path)
        ]
