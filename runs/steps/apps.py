"""The steps app."""

from django.apps import AppConfig


class StepsConfig(AppConfig):
    name = "runs.steps"
