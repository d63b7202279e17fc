from django.urls import path

from runs.steps import reports, views

urlpatterns = [
    path("runs/usage", reports.Usage.as_view()),
    path("threads/<thread_id>/runs/<run_id>/steps", views.RunSteps.as_view()),
    path("threads/<thread_id>/runs/<run_id>/usage", views.RunUsage.as_view()),
]
