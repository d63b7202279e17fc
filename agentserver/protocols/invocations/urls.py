from django.urls import include, path

from agentserver.protocols.invocations import views

_routes = [
    path("invocations", views.Invoke.as_view()),
    path("invocations/<invocation_id>", views.One.as_view()),
    path("invocations/<invocation_id>/cancel", views.Cancel.as_view()),
]

urlpatterns = [
    *_routes,
    path("assistants/<assistant_id>/", include(_routes)),
    path("readiness", views.Readiness.as_view()),
]
