"""The assistant routes."""

from django.urls import path

from assistants import views

urlpatterns = [
    path("assistants", views.CreateAssistant.as_view()),
    path("assistants/search", views.SearchAssistants.as_view()),
    path("assistants/count", views.CountAssistants.as_view()),
    path("assistants/<assistant_id>", views.AssistantDetail.as_view()),
    path("assistants/<assistant_id>/versions", views.Versions.as_view()),
    path("assistants/<assistant_id>/latest", views.SetLatestVersion.as_view()),
    path("assistants/<assistant_id>/graph", views.Drawing.as_view()),
    path("assistants/<assistant_id>/schemas", views.Schemas.as_view()),
    path("assistants/<assistant_id>/subgraphs", views.Subgraphs.as_view()),
    path("assistants/<assistant_id>/subgraphs/<namespace>", views.Subgraphs.as_view()),
]
