"""The tool registry's pages: adding, editing, reviewing and attaching tools."""

from typing import Any
from uuid import UUID

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect
from django.views.decorators.http import require_POST
from rest_framework import serializers
from rest_framework.exceptions import APIException

from agentserver.api.errors import describe_error
from agentserver.api.serializers import Options, Text, validated
from agentserver.console import display, filters, formtext
from agentserver.console.site import page, render
from agentserver.console.tables import TableAdmin
from agentserver.console.tools import operations
from agentserver.console.tools.models import (
    Attachment,
    Kind,
    Review,
    Revision,
    Stage,
    Tool,
    Verdict,
)
from agentserver.encoding import Json
from assistants import operations as assistants

_BLANK = {"schema": {"type": "object", "properties": {}}, "scopes": []}
_MOST_ATTACHMENTS = 200


class SeenRevision(Options):
    """The number of the revision that the page showed."""

    seen = serializers.IntegerField()


class ReviewOptions(SeenRevision):
    stage = serializers.ChoiceField(Stage.values)
    verdict = serializers.ChoiceField(Verdict.values)
    note = Text(max_length=2000, allow_blank=True, default="")


class AttachOptions(Options):
    stage = serializers.ChoiceField(Stage.values)
    assistant_id = Text()

    def validate_assistant_id(self, reference: str) -> UUID:
        return assistants.id_of(reference.strip())


@admin.register(Tool)
class ToolAdmin(TableAdmin):
    title = "Tool registry"
    lead = "Definitions that assistants share. The code behind each stays in your graphs."
    columns = ("name", "description", "kind", "scopes", "playground", "production")
    order = "-id"
    detail_template = "tools/tool.html"

    def source(self) -> QuerySet:
        return operations.with_history().prefetch_related("revisions__editor")

    def list_page(self, request: HttpRequest) -> HttpResponse:
        response: Any = super().list_page(request)
        response.template_name = "tools/list.html"
        return response

    def heading(self, tool: Tool) -> str:
        return tool.name

    def details(self, request: HttpRequest, row: Tool) -> dict[str, Any]:
        history: list[Any] = [*row.revisions.all(), *row.reviews.select_related("revision")]
        return {
            "latest": row.latest,
            "schema": display.as_json(row.latest.schema),
            "assistants": filters.assistant_names(),
            "stages": [_stage_summary(request, row, stage) for stage in Stage],
            "history": sorted(history, key=lambda entry: entry.created_at, reverse=True),
        }

    def show_name(self, tool: Tool) -> str:
        return self.link(tool, tool.name)

    def show_description(self, tool: Tool) -> str:
        return display.clipped(tool.latest.description, display.LONGEST_CELL)

    def show_kind(self, tool: Tool) -> str:
        return tool.latest.get_kind_display()

    def show_scopes(self, tool: Tool) -> str:
        return display.clipped(", ".join(tool.latest.scopes), display.LONGEST_CELL)

    def show_playground(self, tool: Tool) -> str:
        return display.badge(tool.state(Stage.PLAYGROUND))

    def show_production(self, tool: Tool) -> str:
        return display.badge(tool.state(Stage.PRODUCTION))


@admin.register(Revision)
class RevisionAdmin(TableAdmin):
    columns = ("tool", "number", "editor", "created_at")
    facts = (*columns, "description", "kind", "scopes", "schema")
    order = "-id"

    def source(self) -> QuerySet:
        return Revision.objects.select_related("tool", "editor")

    def heading(self, revision: Revision) -> str:
        return str(revision)

    def show_number(self, revision: Revision) -> str:
        return self.link(revision, revision.number)

    def show_schema(self, revision: Revision) -> str:
        return display.document(revision.schema)


@admin.register(Review)
class ReviewAdmin(TableAdmin):
    columns = ("revision", "stage", "verdict", "reviewer", "note", "created_at")
    order = "-id"

    def source(self) -> QuerySet:
        return Review.objects.select_related("revision__tool")


@admin.register(Attachment)
class AttachmentAdmin(TableAdmin):
    columns = ("tool", "assistant_id", "stage")
    order = "-id"

    def source(self) -> QuerySet:
        return Attachment.objects.select_related("tool")


def _stage_summary(request: HttpRequest, tool: Tool, stage: Stage) -> Json:
    attached = tool.attachments.filter(stage=stage).order_by("pk")
    return {
        "stage": stage,
        "state": tool.state(stage),
        "in_force": tool.in_force(stage),
        "may_review": request.user.has_perm(f"tools.approve_for_{stage}"),
        "is_writer": request.user.pk in tool.writers(stage),
        "attached": attached.values("assistant_id", "assistant__name")[:_MOST_ATTACHMENTS],
    }


@page("tools/tool/new/", "add_tool", "tools.edit_tool")
def add(request: HttpRequest) -> HttpResponse:
    if request.method != "POST":
        return _form(request, None, _to_form_fields(_BLANK))
    try:
        return _saved(request, operations.create(request, _from_form_fields(request.POST)))
    except APIException as error:
        return _form(request, None, request.POST, error)


@page("tools/tool/<int:pk>/edit/", "edit_tool", "tools.edit_tool")
def edit(request: HttpRequest, pk: int) -> HttpResponse:
    tool = operations.find(pk)
    if request.method != "POST":
        return _form(
            request, tool, {**_to_form_fields(tool.latest.content), "seen": tool.latest.number}
        )
    try:
        seen = validated(SeenRevision, request.POST)["seen"]
        operations.edit(request, pk, seen, _from_form_fields(request.POST))
    except APIException as error:
        return _form(request, tool, request.POST, error)
    return _saved(request, tool)


@page("tools/tool/<int:pk>/review/", "review_tool", "tools.view_tool")
@require_POST
def review(request: HttpRequest, pk: int) -> HttpResponse:
    given = validated(ReviewOptions, request.POST)
    operations.review(request, pk, **given)
    return _back(request, pk, f"{given['verdict'].title()} for {given['stage']}.")


@page("tools/tool/<int:pk>/attach/", "attach_tool", "tools.attach_tool")
@require_POST
def attach(request: HttpRequest, pk: int) -> HttpResponse:
    operations.attach(request, pk, **validated(AttachOptions, request.POST))
    return _back(request, pk, "Attached. New runs get this tool.")


@page("tools/tool/<int:pk>/detach/", "detach_tool", "tools.attach_tool")
@require_POST
def detach(request: HttpRequest, pk: int) -> HttpResponse:
    operations.detach(request, pk, **validated(AttachOptions, request.POST))
    return _back(request, pk, "Detached.")


def _to_form_fields(content: Json) -> Json:
    schema, scopes = display.as_json(content["schema"]), " ".join(content["scopes"])
    return {**content, "schema": schema, "scopes": scopes}


def _from_form_fields(typed: QueryDict) -> Json:
    return {
        **typed.dict(),
        "description": formtext.read(typed, "description"),
        "schema": formtext.parse_json_field("schema", typed.get("schema", "")),
        "scopes": typed.get("scopes", "").split(),
    }


def _form(
    request: HttpRequest, tool: Tool | None, typed: Any, error: APIException | None = None
) -> HttpResponse:
    status, problem, _ = describe_error(error) if error else (200, "", None)
    title = f"Edit {tool.name}" if tool else "New tool"
    context = {"tool": tool, "typed": typed, "problem": problem, "kinds": Kind.choices}
    return render(request, "tools/form.html", title, status=status, **context)


def _saved(request: HttpRequest, tool: Tool) -> HttpResponse:
    return _back(request, tool.pk, "Saved. It now waits for someone else's review.")


def _back(request: HttpRequest, pk: int, message: str) -> HttpResponse:
    messages.success(request, message)
    return redirect(display.admin_url("tools_tool_change", pk))
