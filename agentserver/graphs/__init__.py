"""The project's graphs, behind the one interface through which the server uses them."""

from agentserver.graphs.interface import Graph, Outline, StreamOptions
from agentserver.graphs.loading import (
    exists,
    is_wanted,
    load,
    load_only,
    load_only_python,
    opened,
    require,
)

__all__ = [
    "Graph",
    "Outline",
    "StreamOptions",
    "exists",
    "is_wanted",
    "load",
    "load_only",
    "load_only_python",
    "opened",
    "require",
]
