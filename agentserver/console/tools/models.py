"""The tool registry's tables: tools, their revisions, reviews and attachments."""

from django.conf import settings
from django.db import models

from agentserver.db.fields import JsonField
from agentserver.encoding import Json
from assistants.models import Assistant

IN_REVIEW = "in review"


class Stage(models.TextChoices):
    PLAYGROUND = "playground"
    PRODUCTION = "production"


class Kind(models.TextChoices):
    CUSTOM = "custom"
    BUILTIN = "builtin", "Built-in"


class Verdict(models.TextChoices):
    APPROVED = "approved"
    REJECTED = "rejected"
    WITHDRAWN = "withdrawn"


class Tool(models.Model):
    """A tool's name, by which graphs find its code. All that can change is in its revisions."""

    name = models.TextField(unique=True)

    class Meta:
        default_permissions = ("view",)
        permissions = [
            ("edit_tool", "Can add and edit a tool"),
            ("approve_for_playground", "Can review a tool for the playground"),
            ("approve_for_production", "Can review a tool for production"),
            ("attach_tool", "Can attach a tool to an assistant, and detach it"),
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def latest(self) -> "Revision":
        return list(self.revisions.all())[-1]

    def state(self, stage: str) -> str:
        """The latest revision's verdict for a stage, or `IN_REVIEW`."""
        latest = self.latest
        verdicts = [each.verdict for each in self._reviews(stage) if each.revision_id == latest.pk]
        return verdicts[-1] if verdicts else IN_REVIEW

    def in_force(self, stage: str) -> "Revision | None":
        """The revision that runs get: the one approved last, unless that was withdrawn."""
        decisive = [each for each in self._reviews(stage) if each.verdict != Verdict.REJECTED]
        if not decisive or decisive[-1].verdict == Verdict.WITHDRAWN:
            return None
        return next(each for each in self.revisions.all() if each.pk == decisive[-1].revision_id)

    def writers(self, stage: str) -> set[int]:
        """The ids of its author, its last editor, and whoever made an edit not yet approved."""
        revisions, approved = list(self.revisions.all()), self.in_force(stage)
        unapproved = revisions[approved.number if approved else 0 :]
        return {each.editor_id for each in (revisions[0], revisions[-1], *unapproved)}

    def _reviews(self, stage: str) -> list["Review"]:
        return [each for each in self.reviews.all() if each.stage == stage]


class Revision(models.Model):
    """One edit of a tool. It never changes, so an approval covers what its reviewer read."""

    tool = models.ForeignKey(Tool, models.CASCADE, "revisions", db_index=False)
    number = models.IntegerField()
    description = models.TextField()
    schema = JsonField()
    kind = models.TextField(choices=Kind)
    scopes = JsonField(default=list)
    editor = models.ForeignKey(settings.AUTH_USER_MODEL, models.PROTECT, "+")
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        verbose_name = "tool revision"
        default_permissions = ("view",)
        ordering = ["number"]
        constraints = [
            models.UniqueConstraint(fields=["tool", "number"], name="one_row_per_revision")
        ]

    def __str__(self) -> str:
        return f"Tool {self.tool.name}, revision {self.number}"

    @property
    def content(self) -> Json:
        return {name: getattr(self, name) for name in ("description", "schema", "kind", "scopes")}

    @property
    def definition(self) -> Json:
        """The tool as graphs receive it."""
        return {"name": self.tool.name, **self.content, "revision": self.number}


class Review(models.Model):
    """A reviewer's verdict on one revision, for one stage."""

    tool = models.ForeignKey(Tool, models.CASCADE, "reviews")
    revision = models.ForeignKey(Revision, models.CASCADE, "+")
    stage = models.TextField(choices=Stage)
    verdict = models.TextField(choices=Verdict)
    reviewer = models.TextField()
    note = models.TextField(default="")
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        verbose_name = "tool review"
        default_permissions = ("view",)
        ordering = ["id"]

    def __str__(self) -> str:
        return f"{self.verdict} for {self.stage} by {self.reviewer}"


class Attachment(models.Model):
    """Gives a tool to an assistant's runs at one stage."""

    tool = models.ForeignKey(Tool, models.CASCADE, "attachments")
    assistant = models.ForeignKey(Assistant, models.CASCADE, "+", db_index=False)
    stage = models.TextField(choices=Stage)

    class Meta:
        verbose_name = "tool attachment"
        default_permissions = ("view",)
        constraints = [
            models.UniqueConstraint(fields=["assistant", "stage", "tool"], name="attached_once")
        ]

    def __str__(self) -> str:
        return f"{self.tool} for {self.stage}"
