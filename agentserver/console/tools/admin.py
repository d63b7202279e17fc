"""The tool registry's pages: adding, editing, reviewing and attaching tools."""

from contextlib import suppress
from typing import Any
from uuid import UUID

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect
from django.utils.html import format_html
from rest_framework import serializers
from rest_framework.exceptions import APIException

from agentserver.api.errors import Invalid
from agentserver.api.serializers import Options, Text, validated
from agentserver.console import display, filters, formtext, refusals, repeats
from agentserver.console.actions import ActionResult, action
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
from assistants.models import Assistant

_BLANK = {"schema": {"type": "object", "properties": {}}, "scopes": []}
_MOST_ATTACHMENTS = 200
_PAGE = "tools_tool_change"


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
        """Take an id, a graph's name, or the name of just one assistant."""
        with suppress(Invalid):
            return assistants.id_of(reference.strip())
        named = Assistant.objects.filter(name__iexact=reference.strip())
        if len(found := list(named.values_list("pk", flat=True)[:2])) != 1:
            some = "Several assistants are" if found else "No assistant is"
            raise Invalid(f"{some} named “{reference}”. Choose from the list, or paste an id.")
        return found[0]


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
        return _standing(tool, Stage.PLAYGROUND)

    def show_production(self, tool: Tool) -> str:
        return _standing(tool, Stage.PRODUCTION)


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


def _standing(tool: Tool, stage: Stage) -> str:
    """The latest revision's verdict, and any earlier revision that runs get meanwhile."""
    verdict, in_force = display.badge(tool.state(stage)), tool.in_force(stage)
    if not in_force or in_force == tool.latest:
        return verdict
    both = '<div>Revision {} {}</div><div class="quiet">Revision {} {}</div>'
    return format_html(both, in_force.number, display.badge("in use"), tool.latest.number, verdict)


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
    return _save(request, None)


@page("tools/tool/<int:pk>/edit/", "edit_tool", "tools.edit_tool")
def edit(request: HttpRequest, pk: int) -> HttpResponse:
    tool = operations.find(pk)
    if request.method != "POST":
        return _form(
            request, tool, {**_to_form_fields(tool.latest.content), "seen": tool.latest.number}
        )
    return _save(request, tool)


@action("tools/tool/<int:pk>/review/", "review_tool", _PAGE, "tools.view_tool")
def review(request: HttpRequest, pk: int) -> ActionResult:
    given = validated(ReviewOptions, request.POST)
    operations.review(request, pk, **given)
    in_force = operations.find(pk).in_force(given["stage"])
    is_rejected = given["verdict"] == Verdict.REJECTED
    kept = f" Runs still get revision {in_force.number}." if in_force and is_rejected else ""
    return ActionResult(f"{given['verdict'].title()} for {given['stage']}.{kept}")


@action("tools/tool/<int:pk>/attach/", "attach_tool", _PAGE, "tools.attach_tool")
def attach(request: HttpRequest, pk: int) -> ActionResult:
    operations.attach(request, pk, **validated(AttachOptions, request.POST))
    return ActionResult("Attached. New runs get this tool.")


@action("tools/tool/<int:pk>/detach/", "detach_tool", _PAGE, "tools.attach_tool")
def detach(request: HttpRequest, pk: int) -> ActionResult:
    operations.detach(request, pk, **validated(AttachOptions, request.POST))
    return ActionResult("Detached.")


def _save(request: HttpRequest, tool: Tool | None) -> HttpResponse:
    """Add a tool or a revision. A refusal is shown on the form, which keeps what was typed."""
    try:
        with repeats.once(request, request.path) as receipt:
            given = _from_form_fields(request.POST)
            if tool:
                seen = validated(SeenRevision, request.POST)["seen"]
                operations.edit(request, tool.pk, seen, given)
            saved = tool or operations.create(request, given)
            receipt.url = display.admin_url(_PAGE, saved.pk)
    except repeats.Repeated as repeat:
        return refusals.notice(request, repeat, request.path)
    except APIException as error:
        return _form(request, tool, request.POST, error)
    messages.success(request, "Saved. It now waits for someone else's review.")
    return redirect(receipt.url)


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
    status, problem = refusals.explain(error) if error else (200, "")
    title = f"Edit {tool.name}" if tool else "New tool"
    context = {"tool": tool, "typed": typed, "problem": problem, "kinds": Kind.choices}
    return render(request, "tools/form.html", title, status=status, **context)
