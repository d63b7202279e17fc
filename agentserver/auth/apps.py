"""The app that holds API keys and secrets."""

from django.apps import AppConfig


class CredentialsConfig(AppConfig):
    name = "agentserver.auth"
    label = "core"  # Released tables, permissions and admin URLs carry this label.
    verbose_name = "Credentials"
