from django.urls import path

from runs.steps import views

urlpatterns = [
    path("threads/<thread_id>/runs/<run_id>/steps", views.RunSteps.as_view()),
    path("threads/<thread_id>/runs/<run_id>/usage", views.RunUsage.as_view()),
]
