"""Assistants as the tools of a stateless MCP server."""
