"""Sealing bytes and whole JSON texts, with LANGGRAPH_AES_KEY or the current context's key.

A sealed value is a marker, the key's id, a nonce, and the AES-256-GCM ciphertext. Anything else
is returned as it is, so a key can be set on a database that already holds data.
"""

import hashlib
import hmac
import os
from base64 import b64decode, b64encode
from dataclasses import dataclass
from functools import cache

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from agentserver.db.encryption import config, contexts, datakeys, handlers
from agentserver.db.encryption.errors import Undecryptable
from agentserver.project import env

_MARKER = b"\xc1"  # Begins neither MessagePack nor UTF-8.
_TEXT_MARKER = "aes:"  # Begins no JSON.
_HEADER_BYTES = len(_MARKER) + datakeys.ID_BYTES
_NONCE_BYTES = 12
_SAYS_NOTHING = (b"{}", b"[]", b"null", b'""')


@dataclass(frozen=True)
class Keys:
    current: bytes | None
    """The header of the key that encrypts."""
    by_header: dict[bytes, AESGCM]
    hashing: bytes | None


@cache
def keys() -> Keys:
    former = [*given_keys("LANGGRAPH_AES_FALLBACK_KEYS"), *given_keys("LANGGRAPH_AES_LEGACY_KEY")]
    by_header = dict(map(_derived, former))
    for key in given_keys("LANGGRAPH_AES_KEY"):
        header, cipher = _derived(key)
        hashing = HKDF(SHA256(), 32, None, b"agentserver hashes").derive(key)
        return Keys(header, {**by_header, header: cipher}, hashing)
    return Keys(None, by_header, None)


def given_keys(name: str) -> list[bytes]:
    written = env.items(name) if name.endswith("KEYS") else [os.environ.get(name, "")]
    found = [os.fsencode(key) for key in written if key]
    if any(len(key) not in (16, 24, 32) for key in found):
        raise env.ConfigError(f"{name}: a key must be 16, 24 or 32 bytes long")
    return found


def enabled() -> bool:
    return keys().current is not None or config.has_handlers()


def check_settings() -> None:
    """Stop, rather than store in clear what the operator believes is encrypted."""
    keys()
    contexts.default()
    handlers.remembered_seconds()
    handlers.timeout_seconds()
    if config.json_keys() and not enabled():
        raise env.ConfigError("LANGGRAPH_AES_JSON_KEYS needs LANGGRAPH_AES_KEY")


def data_key() -> datakeys.Key | None:
    """The current context's key, if the project's blob handlers are what protects new data."""
    return datakeys.of_context(contexts.current()) if handlers.has("encrypt.blob") else None


def seal(data: bytes) -> bytes:
    if key := data_key():
        header, cipher = _MARKER + key.id, key.cipher
    elif current := keys().current:
        header, cipher = current, keys().by_header[current]
    else:
        return data
    nonce = os.urandom(_NONCE_BYTES)
    return header + nonce + cipher.encrypt(nonce, data, None)


def unseal(stored: bytes) -> bytes:
    if not stored.startswith(_MARKER):
        return stored
    header, rest = stored[:_HEADER_BYTES], memoryview(stored)[_HEADER_BYTES:]
    cipher = keys().by_header.get(header) or datakeys.named(header[1:]).cipher
    try:
        return cipher.decrypt(rest[:_NONCE_BYTES], rest[_NONCE_BYTES:], None)
    except InvalidTag:
        raise Undecryptable from None


def seal_json(document: bytes) -> str:
    """Encrypt JSON for a text column, if encryption is on."""
    # An empty value must not need a key, since a row may have no context yet.
    needs_none = config.has_handlers() and (contexts.is_keyless() or document in _SAYS_NOTHING)
    if needs_none or not enabled():
        return document.decode()
    return _TEXT_MARKER + b64encode(seal(document)).decode()


def unseal_json(stored: str) -> str:
    if not stored.startswith(_TEXT_MARKER):
        return stored
    return unseal(b64decode(stored.removeprefix(_TEXT_MARKER))).decode()


def is_sealed_json(stored: bytes) -> bool:
    return stored.startswith(_TEXT_MARKER.encode())


def digest(content: bytes) -> str:
    """A hash to store. It is keyed when encryption is on, or it would confirm a guess."""
    key = data_key()
    return hmac.new(key.hashing, content, "sha256").hexdigest() if key else passing_digest(content)


def passing_digest(content: bytes) -> str:
    """A hash for a URL or a cursor, which is the same under every context."""
    key = keys().hashing
    return (hmac.new(key, content, "sha256") if key else hashlib.sha256(content)).hexdigest()


def is_current(stored: bytes | str) -> bool:
    """Whether the value is stored as it would be if it were written now."""
    header = _header(stored)
    if config.has_handlers() and isinstance(stored, str) and stored.encode() in _SAYS_NOTHING:
        return True
    if handlers.has("encrypt.blob"):
        return header is not None and header not in keys().by_header
    return header == keys().current


def data_key_id(stored: bytes | str) -> bytes | None:
    """The id of the context's key that sealed a value, if such a key did."""
    header = _header(stored)
    return header[1:] if header and header not in keys().by_header else None


def _header(stored: bytes | str) -> bytes | None:
    if isinstance(stored, str):
        stored = b64decode(stored[4:12]) if stored.startswith(_TEXT_MARKER) else b""
    return stored[:_HEADER_BYTES] if stored.startswith(_MARKER) else None


def _derived(key: bytes) -> tuple[bytes, AESGCM]:
    material = HKDF(SHA256(), 32 + _HEADER_BYTES - 1, None, b"agentserver at rest").derive(key)
    return _MARKER + material[32:], AESGCM(material[:32])
