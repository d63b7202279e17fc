"""Testing a project through the SDK, against a real server. See docs/testing.md."""

from agentserver.testing.server import ProjectServer, ServerFailed

__all__ = ["ProjectServer", "ServerFailed"]
