"""The root URLconf: each app's routes, and the admin."""

from django.contrib import admin
from django.urls import include, path

from agentserver.serving import meta

admin.autodiscover()

urlpatterns = [
    path("", include("crons.urls")),
    path("", include("runs.urls")),
    path("", include("runs.feedback.urls")),
    path("", include("runs.steps.urls")),
    path("", include("threads.urls")),
    path("", include("agentserver.protocols.invocations.urls")),
    path("", include("assistants.urls")),
    path("", include("agentserver.store.urls")),
    path("", include("agentserver.protocols.urls")),
    path("", include(meta.urlpatterns)),
    path("admin/", admin.site.urls),
]
