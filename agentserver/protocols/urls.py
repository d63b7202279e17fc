from django.urls import path

from agentserver.protocols.events import sockets
from agentserver.protocols.events import views as events

urlpatterns = [
    path("threads/<thread_id>/commands", events.Commands.as_view()),
    path("threads/<thread_id>/stream/events", events.Events.as_view()),
]

websocket_urlpatterns = [
    path("threads/<thread_id>/stream/events", sockets.EventSocket.as_asgi()),
]
