"""The URLconf of WebSockets."""

from django.urls import path

from agentserver.protocols.events.sockets import EventSocket

urlpatterns = [path("threads/<thread_id>/stream/events", EventSocket.as_asgi())]
