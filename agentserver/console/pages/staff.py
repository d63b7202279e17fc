"""The pages for staff accounts and their groups."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from django import forms
from django.conf import settings
from django.contrib import admin
from django.contrib.auth import SESSION_KEY
from django.contrib.auth.admin import GroupAdmin, UserAdmin
from django.contrib.auth.forms import AdminPasswordChangeForm
from django.contrib.auth.hashers import UNUSABLE_PASSWORD_PREFIX
from django.contrib.auth.models import Group, User
from django.contrib.sessions.models import Session
from django.db.models import QuerySet
from django.http import HttpRequest

from agentserver.api.errors import Conflict
from agentserver.console.recorded import RecordedAdmin, in_turn


class PasswordForm(AdminPasswordChangeForm):
    """Sets an account's password, or disables it."""

    def save(self, commit: bool = True) -> Any:
        with _keeping_a_superuser():
            return super().save(commit)


class StaffAdmin(RecordedAdmin, UserAdmin):
    noun = "account"
    change_password_form = PasswordForm
    list_display = ("username", "email", "is_active", "is_staff", "is_superuser", "group_names")
    list_filter = ("is_active", "groups", "is_staff", "is_superuser")
    add_fieldsets = (
        (None, {"fields": ("username", "usable_password", "password1", "password2")}),
        ("Access", {"fields": ("is_active", "is_staff", "groups")}),
    )
    filter_horizontal = ("user_permissions",)

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        return super().get_queryset(request).prefetch_related("groups")

    def get_changeform_initial_data(self, request: HttpRequest) -> dict[str, Any]:
        return {"is_staff": True, **super().get_changeform_initial_data(request)}

    def formfield_for_dbfield(self, db_field: Any, request: HttpRequest, **options: Any) -> Any:
        if db_field.name == "groups":
            return db_field.formfield(widget=forms.CheckboxSelectMultiple)
        return super().formfield_for_dbfield(db_field, request, **options)

    @admin.display(description="Groups")
    def group_names(self, user: User) -> str:
        return ", ".join(sorted(group.name for group in user.groups.all())) or "–"

    def describe(self, user: User) -> str:
        user = User.objects.get(pk=user.pk)
        flags = {"staff": user.is_staff, "superuser": user.is_superuser}
        state = ["Active" if user.is_active else "Inactive", *filter(flags.get, flags)]
        own = _names(user.user_permissions.all())
        groups = f"Groups: {self.group_names(user)}."
        return f"{', '.join(state)}. {groups}" + (f" Permissions: {own}." if own else "")

    def user_change_password(self, request: HttpRequest, *arguments: Any, **named: Any) -> Any:
        return in_turn(super().user_change_password, request, *arguments, **named)

    def save_model(self, request: HttpRequest, obj: User, form: Any, change: bool) -> None:
        with _keeping_a_superuser():
            super().save_model(request, obj, form, change)
        # In either direction, since the account may have been closed outside the admin.
        if change and {"is_active", "is_staff"} & set(form.changed_data):
            _end_sessions(obj)

    def delete_model(self, request: HttpRequest, obj: User) -> None:
        with _keeping_a_superuser():
            super().delete_model(request, obj)

    def delete_queryset(self, request: HttpRequest, queryset: QuerySet) -> None:
        with _keeping_a_superuser():
            super().delete_queryset(request, queryset)


class RoleAdmin(RecordedAdmin, GroupAdmin):
    noun = "group"

    def describe(self, group: Group) -> str:
        return f"Permissions: {_names(group.permissions.all()) or 'none'}."


def _names(permissions: QuerySet) -> str:
    return ", ".join(permissions.values_list("codename", flat=True))


@contextmanager
def _keeping_a_superuser() -> Iterator[None]:
    """Raise `Conflict` if the block leaves no superuser who can sign in."""
    active = User.objects.filter(is_superuser=True, is_staff=True, is_active=True)
    # A project that signs staff in another way may have no superuser with a password.
    with_password = active.exclude(password__startswith=UNUSABLE_PASSWORD_PREFIX)
    had_one, had_password = active.exists(), with_password.exists()
    yield
    if had_one and not active.exists():
        raise Conflict("This is the last active superuser. Make another one first.")
    if had_password and not with_password.exists():
        raise Conflict("This is the last active superuser with a password. Make another one first.")


def _end_sessions(user: User) -> None:
    """Sign a user out everywhere. Django only ignores the sessions of an inactive account."""
    store = import_module(settings.SESSION_ENGINE).SessionStore
    for session in Session.objects.iterator():
        if session.get_decoded().get(SESSION_KEY) == str(user.pk):
            store().delete(session.pk)


for model, pages in ((User, StaffAdmin), (Group, RoleAdmin)):
    if admin.site.is_registered(model):  # A project may have a user model of its own.
        admin.site.unregister(model)
        admin.site.register(model, pages)
