"""The feedback route."""

from django.urls import path

from runs.feedback import tokens, views

urlpatterns = [path(f"{tokens.PATH}<token>", views.SubmitFeedback.as_view())]
