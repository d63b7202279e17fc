"""The admin's pages for API keys and the deployment's secrets."""

from typing import Any

from django import forms
from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse

from agentserver.api.errors import Conflict
from agentserver.auth import callers
from agentserver.auth.models import ApiKey, Secret
from agentserver.console.readonly import ReadOnlyAdmin
from agentserver.console.recorded import RecordedAdmin

_OWN_AUTH = (
    "This app has its own auth (auth.path in langgraph.json), which alone decides who may use "
    "the API. Keys from this page have no effect."
)


@admin.register(Secret)
class SecretAdmin(ReadOnlyAdmin):
    fields = ("name",)


class FirstKeyForm(forms.ModelForm):
    understood = forms.BooleanField(
        label="Require a key from every client",
        error_messages={"required": "Tick this to confirm that clients without a key get 401."},
    )


@admin.register(ApiKey)
class ApiKeyAdmin(RecordedAdmin):
    noun = "API key"
    list_display = ("name", "hint", "created_at", "revoked_at")
    actions = ("revoke",)

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        return super().changelist_view(request, {"standing": _standing()})

    def render_change_form(
        self, request: HttpRequest, context: Any, *more: Any, **named: Any
    ) -> Any:
        context["standing"] = _standing()
        return super().render_change_form(request, context, *more, **named)

    def get_form(self, request: HttpRequest, *arguments: Any, **named: Any) -> Any:
        first = {} if ApiKey.objects.exists() else {"form": FirstKeyForm}
        return super().get_form(request, *arguments, **{**named, **first})

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> tuple[str, ...]:
        return ("name", "hint", "created_at", "revoked_at") if obj else ()

    def add_view(self, request: HttpRequest, *arguments: Any, **named: Any) -> HttpResponse:
        if callers.config().path:
            raise Conflict(_OWN_AUTH)
        return super().add_view(request, *arguments, **named)

    def has_add_permission(self, request: HttpRequest) -> bool:
        return not callers.config().path and super().has_add_permission(request)

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False  # Deleting the last key would open the API to everyone.

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        if not change:
            obj.text = obj.issue()

    def response_add(self, request: HttpRequest, obj: Any, *_: Any, **__: Any) -> HttpResponse:
        """Show the new key once, on a page. A message would carry it in a cookie."""
        context = {**self.admin_site.each_context(request), "title": obj.name, "key": obj.text}
        return TemplateResponse(request, "admin/new_api_key.html", context)

    @admin.action(description="Revoke selected API keys", permissions=["change"])
    def revoke(self, request: HttpRequest, keys: QuerySet[ApiKey]) -> None:
        if not (active := list(keys.filter(revoked_at=None))):
            self.message_user(request, "Nothing was done. They are revoked already.", "warning")
            return
        for key in active:
            key.revoke()
            self.record(request, "revoke", key)
        self.message_user(request, f"Revoked: {', '.join(map(str, active))}.")


def _standing() -> str:
    """What keys mean for this server's clients just now."""
    if callers.config().path:
        return _OWN_AUTH
    if not ApiKey.objects.exists():
        return (
            "The API is open. Within two seconds of making the first key, every client that "
            "does not send one is locked out. Only “agentserver apikey turn-off” undoes that."
        )
    if not ApiKey.objects.filter(revoked_at=None).exists():
        return "Every key is revoked, so no client can use the API until you add one."
    return "Every client must send one of these keys as x-api-key."
