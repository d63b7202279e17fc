"""How routes are named and their path parameters typed in OpenAPI."""

import re
from typing import Any
from uuid import UUID

from drf_spectacular.openapi import AutoSchema
from drf_spectacular.utils import OpenApiParameter

UUID_PARAMETERS = ("thread_id", "run_id", "cron_id", "checkpoint_id")


class RouteSchema(AutoSchema):
    def get_operation_id(self) -> str:
        return "_".join([self.method.lower(), *re.findall(r"\w+", self.path)])

    def get_auth(self) -> list[Any]:
        return []  # The document's security comes from the project's config.

    def get_override_parameters(self) -> list[Any]:
        return [
            OpenApiParameter(name, UUID if name in UUID_PARAMETERS else str, "path")
            for name in re.findall(r"{(\w+)}", self.path)
        ]
