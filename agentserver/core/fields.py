"""Where released migrations import the JSON fields from."""

from agentserver.db.fields import JsonField, JsonTextField

__all__ = ["JsonField", "JsonTextField"]
