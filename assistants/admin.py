"""The admin's assistant pages, where staff compare and switch versions."""

from typing import Any
from uuid import UUID

from django import forms
from django.contrib import admin
from django.http import HttpRequest, HttpResponse

from agentserver.api.errors import BadRequest, Conflict
from agentserver.console import audit, differences, display, drawing, filters, reading
from agentserver.console.actions import ActionResult, action
from agentserver.console.site import page, render
from agentserver.console.tables import TableAdmin
from assistants import introspection, operations
from assistants.models import VERSIONED_FIELDS, Assistant, AssistantVersion

_COMPARED = [name for name in VERSIONED_FIELDS if name != "version"]


class AssistantFilters(filters.Filters):
    name = forms.CharField()
    graph_id = forms.CharField(label="Graph")
    lookups = {"name": "name__icontains"}


@admin.register(Assistant)
class AssistantAdmin(TableAdmin):
    columns = ("name", "graph_id", "version", "description", "updated_at")
    facts = ("assistant_id", *columns[1:], "config", "context", "metadata", "registry_tools")
    filters = AssistantFilters
    detail_template = "console/assistant.html"

    def heading(self, assistant: Assistant) -> str:
        return display.clipped(assistant.name, display.LONGEST_CELL)

    def show_name(self, assistant: Assistant) -> str:
        return self.link(assistant, assistant.name or "(no name)")

    def details(self, request: HttpRequest, row: Assistant) -> dict[str, Any]:
        versions = row.versions.only("assistant", "name", "version", "created_at")
        return {
            "page": reading.page_of(request, versions, "-version", 20),
            "graph": reading.try_read(
                lambda: drawing.layout(introspection.drawing(audit.caller(request), row))
            ),
        }


@admin.register(AssistantVersion)
class VersionAdmin(TableAdmin):
    columns = ("name", "assistant_id", "version", "graph_id", "created_at")
    facts = (*columns, "description", "config", "context", "metadata")
    order = "-id"

    def show_name(self, version: AssistantVersion) -> str:
        return self.link(version, version.name or "(no name)")


@page("assistants/<uuid:pk>/compare/", "compare_versions", "assistants.view_assistant")
def compare(request: HttpRequest, pk: UUID) -> HttpResponse:
    assistant = operations.readable(audit.caller(request), pk)
    old, new = (
        operations.version_of(assistant, _number(request.GET.get(name, assistant.version)))
        for name in ("old", "new")
    )
    found = [
        each
        for name in _COMPARED
        for each in differences.between(name, _compared(old, name), _compared(new, name))
    ]
    context = {"assistant": assistant, "old": old, "new": new, "differences": found}
    title = f"Version {old.version} → {new.version}"
    return render(request, "console/compare.html", title, status=200, **context)


@action("assistants/<uuid:pk>/switch/", "switch_version", back="assistants_assistant_change")
def switch(request: HttpRequest, pk: UUID) -> ActionResult:
    version = _number(request.POST.get("version"))
    if Assistant.objects.filter(pk=pk, version=version).exists():
        raise Conflict(f"Version {version} is the current one already.")
    operations.set_latest(audit.caller(request), pk, version)
    audit.record(request, "switch version", f"Assistant {pk}", f"To version {version}.")
    return ActionResult(f"New runs use version {version}.")


def _compared(version: AssistantVersion, name: str) -> Any:
    """A version's field, less the copy of its context that its config holds."""
    if name != "config":
        return getattr(version, name)
    configurable = version.config.get("configurable", {}).items()
    own = {key: item for key, item in configurable if (key, item) not in version.context.items()}
    return {**version.config, "configurable": own}


def _number(given: Any) -> int:
    try:
        return int(given)
    except (TypeError, ValueError):
        raise BadRequest("A version is a whole number.") from None
