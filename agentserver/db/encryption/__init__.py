"""Encryption at rest, with LANGGRAPH_AES_KEY or the project's handlers. See docs/encryption.md."""

from agentserver.db.encryption.config import covers_documents, has_handlers
from agentserver.db.encryption.contexts import (
    adopt,
    begin_a_row,
    hiding_the_unreadable,
    under,
    without_keys,
)
from agentserver.db.encryption.contexts import known as known_context
from agentserver.db.encryption.contexts import of as context_of
from agentserver.db.encryption.documents import note_filter, require_searchable
from agentserver.db.encryption.errors import EncryptionError, Undecryptable
from agentserver.db.encryption.sealing import (
    check_settings,
    digest,
    enabled,
    given_keys,
    is_current,
    keys,
    passing_digest,
    seal,
    seal_json,
    unseal,
    unseal_json,
)

__all__ = [
    "EncryptionError",
    "Undecryptable",
    "adopt",
    "begin_a_row",
    "check_settings",
    "context_of",
    "covers_documents",
    "digest",
    "enabled",
    "given_keys",
    "has_handlers",
    "hiding_the_unreadable",
    "is_current",
    "keys",
    "known_context",
    "note_filter",
    "passing_digest",
    "require_searchable",
    "seal",
    "seal_json",
    "under",
    "unseal",
    "unseal_json",
    "without_keys",
]
