"""The routes of the event protocol, MCP, A2A and generative UI."""

from django.urls import path

from agentserver.protocols.a2a import views as a2a
from agentserver.protocols.events import views as events
from agentserver.protocols.mcp import views as mcp
from agentserver.protocols.ui import views as ui

urlpatterns = [
    path("threads/<thread_id>/commands", events.Commands.as_view()),
    path("threads/<thread_id>/stream/events", events.Events.as_view()),
    path("mcp", mcp.Mcp.as_view()),
    path("mcp/", mcp.Mcp.as_view(schema=None)),
    path("a2a/<assistant_id>", a2a.A2aEndpoint.as_view()),
    path("a2a/<assistant_id>/.well-known/agent-card.json", a2a.AgentCard.as_view()),
    path(".well-known/agent-card.json", a2a.RootCard.as_view()),
    path("ui/<key>", ui.Component.as_view()),
    path("ui/<key>/<file>", ui.Asset.as_view()),
]
