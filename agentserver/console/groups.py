"""The Auditor and Operator groups, which every `migrate` brings up to date."""

from typing import Any

from django.apps import AppConfig
from django.contrib.auth.management import create_permissions
from django.contrib.auth.models import Group, Permission
from django.db import connection

from agentserver.project import nameclashes

AUDITOR, OPERATOR = "Auditor", "Operator"

_FOR_SUPERUSERS = ("admin", "auth", "contenttypes", "core", "sessions")
_GRANTED_BY_HAND = ("export_user", "erase_user")


def grant(app_config: AppConfig, **_: Any) -> None:
    """Let auditors view an app's rows, and give operators its `Meta.permissions` as well."""
    if app_config.label in _FOR_SUPERUSERS or not nameclashes.is_server_app(app_config.name):
        return
    if Group._meta.db_table not in connection.introspection.table_names():
        return  # Only some apps were migrated.
    create_permissions(app_config, verbosity=0)
    models = [model._meta for model in app_config.get_models()]
    viewing = [f"view_{model.model_name}" for model in models]
    acting = [codename for model in models for codename, _ in model.permissions]
    ours = Permission.objects.filter(content_type__app_label=app_config.label)
    ours = ours.exclude(codename__in=_GRANTED_BY_HAND)
    for name, codenames in ((AUDITOR, viewing), (OPERATOR, viewing + acting)):
        group = Group.objects.get_or_create(name=name)[0]
        group.permissions.add(*ours.filter(codename__in=codenames))
