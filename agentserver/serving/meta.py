"""Routes that describe the server."""

from importlib.metadata import version

from django.conf import settings
from django.http import HttpResponse
from django.template.loader import render_to_string
from django.urls import path
from rest_framework import serializers
from rest_framework.request import Request

from agentserver import __version__, compat, redis
from agentserver.api.responses import reply
from agentserver.api.serializers import Options
from agentserver.api.views import ApiView, endpoint
from agentserver.encoding import Json
from agentserver.project import http
from agentserver.serving import openapi
from agentserver.serving.monitoring.exposition import Metrics
from runs import recovery


class PublicView(ApiView):
    public = True


class HealthOptions(Options):
    check_db = serializers.BooleanField(default=False)
    check_redis = serializers.BooleanField(default=False)


class Health(PublicView):
    @endpoint(query=HealthOptions, tags=["system"])
    def get(self, request: Request, query: Json) -> HttpResponse:
        """Whether this process is serving and, if asked, can write to PostgreSQL and Redis."""
        if query["check_db"] and not http.config().disable_meta:
            recovery.require_writable()
        if query["check_redis"] and not http.config().disable_meta:
            try:
                redis.try_a_write()
            except redis.REDIS_FAULTS:
                return reply({"detail": "Redis is unavailable, or takes no writes."}, 503)
        return reply({"ok": True})


class Info(PublicView):
    @endpoint(tags=["system"])
    def get(self, request: Request) -> HttpResponse:
        """Versions and features."""
        flags = {"assistants": True, "crons": True, "langsmith": False}
        flags["strict_resume"] = compat.strict_resume.available
        return reply(
            {
                "version": __version__,
                "langgraph_py_version": version("langgraph"),
                "flags": flags,
                "host": {"kind": "self-hosted"},
            }
        )


class OpenApi(PublicView):
    @endpoint(exclude=True)
    def get(self, request: Request) -> HttpResponse:
        return reply(openapi.document())


class Docs(PublicView):
    @endpoint(exclude=True)
    def get(self, request: Request) -> HttpResponse:
        return HttpResponse(render_to_string("docs.html"))


class Home(PublicView):
    @endpoint(exclude=True)
    def get(self, request: Request) -> HttpResponse:
        context = {"prefix": settings.MOUNT_PREFIX, "version": __version__}
        return HttpResponse(render_to_string("home.html", context))


urlpatterns = [
    path("", Home.as_view()),
    path("ok", Health.as_view()),
    path("metrics", Metrics.as_view()),
    path("info", Info.as_view()),
    path("openapi.json", OpenApi.as_view()),
    path("docs", Docs.as_view()),
]
