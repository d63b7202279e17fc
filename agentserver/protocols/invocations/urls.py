"""The Invocations routes, for the main graph and for each assistant."""

from django.urls import path

from agentserver.protocols.invocations import views

_ROUTES = {
    "invocations": views.Invoke,
    "invocations/<invocation_id>": views.InvocationDetail,
    "invocations/<invocation_id>/cancel": views.CancelInvocation,
}

urlpatterns = [
    *(
        path(prefix + route, view.as_view())
        for prefix in ("", "assistants/<assistant_id>/")
        for route, view in _ROUTES.items()
    ),
    path("readiness", views.Readiness.as_view()),
]
