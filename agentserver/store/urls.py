"""The store routes."""

from django.urls import path

from agentserver.store import views

urlpatterns = [
    path("store/items", views.Items.as_view()),
    path("store/items/search", views.Search.as_view()),
    path("store/namespaces", views.Namespaces.as_view()),
]
