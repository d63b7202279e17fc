"""An open, self-hosted server for LangGraph agents."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"


def __getattr__(name: str) -> Any:
    # On first use, since they bring in LangGraph, which most commands have no need of.
    if name in ("InvocationsHostServer", "InvocationsOptions"):
        return getattr(import_module("agentserver.hosting"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
