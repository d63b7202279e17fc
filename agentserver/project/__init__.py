"""The user's project: its `langgraph.json`, its variables, and importing its code."""

from agentserver.project.config import (
    ORIGINAL_ENVIRON,
    EmptyIsUnset,
    Project,
    Section,
    StrictSection,
    apply_env,
    config_path,
    current,
    local_path,
    read_project,
)

__all__ = [
    "ORIGINAL_ENVIRON",
    "EmptyIsUnset",
    "Project",
    "Section",
    "StrictSection",
    "apply_env",
    "config_path",
    "current",
    "local_path",
    "read_project",
]
