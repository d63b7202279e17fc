"""Every change to the registry, with its permission, its rule and its audit row.

A change locks the tool and then the assistants, whose copy of their production tools it renews.
"""

from collections.abc import Iterable
from typing import cast
from uuid import UUID

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import QuerySet
from django.http import HttpRequest

from agentserver.api.errors import Conflict, Forbidden, NotFound
from agentserver.api.serializers import validated
from agentserver.console import audit
from agentserver.console.site import require
from agentserver.console.tools.models import IN_REVIEW, Attachment, Revision, Stage, Tool, Verdict
from agentserver.console.tools.serializers import NewTool, ToolContent
from agentserver.encoding import Json
from assistants.models import Assistant


def with_history() -> QuerySet[Tool]:
    return Tool.objects.prefetch_related("revisions", "reviews")


def find(tool_id: int, *, lock: bool = False) -> Tool:
    tools = with_history().select_for_update(no_key=True) if lock else with_history()
    if not (tool := tools.filter(pk=tool_id).first()):
        raise NotFound(f"There is no tool {tool_id}.")
    return tool


def definitions(assistant_id: UUID, stage: str) -> list[Json]:
    """The approved tools that are attached to an assistant for a stage."""
    tools = with_history().filter(attachments__assistant=assistant_id, attachments__stage=stage)
    revisions = (tool.in_force(stage) for tool in tools.order_by("name"))
    return [revision.definition for revision in revisions if revision]


@transaction.atomic
def create(request: HttpRequest, given: Json) -> Tool:
    require(request, "tools.edit_tool")
    content = validated(NewTool, given)
    tool, is_new = Tool.objects.get_or_create(name=content.pop("name"))
    if not is_new:
        raise Conflict(f"There is a tool named {tool.name} already.")
    revision = tool.revisions.create(number=1, editor=cast(User, request.user), **content)
    audit.record(request, "add tool", revision)
    return tool


@transaction.atomic
def edit(request: HttpRequest, tool_id: int, seen: int, given: Json) -> None:
    """Add a revision. Until it is approved for a stage, runs there get the earlier one."""
    require(request, "tools.edit_tool")
    content, tool = validated(ToolContent, given), _lock_unchanged(tool_id, seen)
    if content == tool.latest.content:
        raise Conflict("Nothing was changed.")
    revision = tool.revisions.create(number=seen + 1, editor=cast(User, request.user), **content)
    audit.record(request, "edit tool", revision)


@transaction.atomic
def review(
    request: HttpRequest, tool_id: int, seen: int, stage: str, verdict: str, note: str = ""
) -> None:
    require(request, f"tools.approve_for_{stage}")
    tool = _lock_unchanged(tool_id, seen)
    revision = _revision_to_review(request, tool, stage, verdict)
    reviewer = request.user.get_username()
    tool.reviews.create(
        revision=revision, stage=stage, verdict=verdict, reviewer=reviewer, note=note
    )
    audit.record(request, "review tool", revision, f"{verdict.title()} for {stage}. {note}".strip())
    attached = tool.attachments.filter(stage=stage).values_list("assistant", flat=True)
    _publish(_lock_assistants(attached), stage)


@transaction.atomic
def attach(request: HttpRequest, tool_id: int, assistant_id: UUID, stage: str) -> None:
    require(request, "tools.attach_tool")
    tool = find(tool_id, lock=True)
    if tool.state(stage) != Verdict.APPROVED:
        raise Conflict(f"{tool.latest} is not approved for {stage}.")
    if not _lock_assistants([assistant_id]):
        raise NotFound(f"Assistant {assistant_id} not found.")
    if not Attachment.objects.get_or_create(tool=tool, assistant_id=assistant_id, stage=stage)[1]:
        raise Conflict("It is attached to that assistant already.")
    audit.record(request, "attach tool", tool.latest, f"To assistant {assistant_id}, for {stage}.")
    _publish([assistant_id], stage)


@transaction.atomic
def detach(request: HttpRequest, tool_id: int, assistant_id: UUID, stage: str) -> None:
    require(request, "tools.attach_tool")
    tool, locked = find(tool_id, lock=True), _lock_assistants([assistant_id])
    if not tool.attachments.filter(assistant=assistant_id, stage=stage).delete()[0]:
        raise Conflict("It is not attached to that assistant.")
    note = f"From assistant {assistant_id}, for {stage}."
    audit.record(request, "detach tool", f"Tool {tool.name}", note)
    _publish(locked, stage)


def _lock_unchanged(tool_id: int, seen: int) -> Tool:
    """Lock a tool, or raise `Conflict` if it has been edited since revision `seen`."""
    tool = find(tool_id, lock=True)
    if (latest := tool.latest).number != seen:
        raise Conflict(f"{latest.editor} has edited this tool since you opened it.")
    return tool


def _revision_to_review(request: HttpRequest, tool: Tool, stage: str, verdict: str) -> Revision:
    """The revision that a verdict applies to, if the rules allow that verdict."""
    if verdict == Verdict.WITHDRAWN:
        if not (approved := tool.in_force(stage)):
            raise Conflict(f"There is no approval for {stage} to withdraw.")
        return approved
    if verdict == Verdict.APPROVED and request.user.pk in tool.writers(stage):
        raise Forbidden("You wrote or edited this tool, so someone else must approve it.")
    state = tool.state(stage)
    if state == Verdict.APPROVED or (verdict == Verdict.REJECTED and state != IN_REVIEW):
        raise Conflict(f"{tool.latest} is {state} for {stage} already.")
    return tool.latest


def _lock_assistants(ids: Iterable[UUID]) -> list[UUID]:
    in_lock_order = Assistant.objects.filter(pk__in=ids).order_by("pk")
    return list(in_lock_order.select_for_update(no_key=True).values_list("pk", flat=True))


def _publish(locked_assistants: list[UUID], stage: str) -> None:
    """Renew each assistant's copy of its production tools."""
    if stage == Stage.PRODUCTION:
        for pk in locked_assistants:
            Assistant.objects.filter(pk=pk).update(registry_tools=definitions(pk, stage))
