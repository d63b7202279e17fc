"""Real PostgreSQL and Valkey as private child processes. Needs no Django settings."""

from agentserver.embedded.errors import EmbeddedError
from agentserver.embedded.postgres import Postgres
from agentserver.embedded.services import EmbeddedServices
from agentserver.embedded.valkey import Valkey

__all__ = ["EmbeddedError", "EmbeddedServices", "Postgres", "Valkey"]
