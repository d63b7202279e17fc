"""Encryption at rest with LANGGRAPH_AES_KEY. docs/encryption.md lists the columns.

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
from rest_framework.exceptions import APIException

from agentserver import project
from agentserver.project import env

_MARKER = b"\xc1"  # Begins neither MessagePack nor UTF-8.
_TEXT_MARKER = "aes:"  # Begins no JSON.
_HEADER_BYTES = 6
_NONCE_BYTES = 12


class Undecryptable(APIException):
    status_code = 503
    default_detail = (
        "Stored data cannot be decrypted: it is damaged, or its key is in neither "
        "LANGGRAPH_AES_KEY nor LANGGRAPH_AES_FALLBACK_KEYS."
    )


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
    return keys().current is not None


def check_settings() -> None:
    """Stop, rather than store in clear what the operator believes is encrypted."""
    keys()
    advice = "is not supported. LANGGRAPH_AES_KEY encrypts graph state; see docs/encryption.md."
    for name in ("LANGGRAPH_AES_JSON_KEYS", "LANGGRAPH_ENCRYPTION"):
        if env.text(name):
            raise env.ConfigError(f"{name} {advice}")
    if project.current().document.get("encryption") not in (None, {}, {"path": None}):
        raise env.ConfigError(f"{project.current().path}: encryption.path {advice}")


def seal(data: bytes) -> bytes:
    if (header := keys().current) is None:
        return data
    nonce = os.urandom(_NONCE_BYTES)
    return header + nonce + keys().by_header[header].encrypt(nonce, data, None)


def unseal(stored: bytes) -> bytes:
    if not stored.startswith(_MARKER):
        return stored
    header, rest = stored[:_HEADER_BYTES], memoryview(stored)[_HEADER_BYTES:]
    try:
        return keys().by_header[header].decrypt(rest[:_NONCE_BYTES], rest[_NONCE_BYTES:], None)
    except (KeyError, InvalidTag):
        raise Undecryptable from None


def seal_json(document: bytes) -> str:
    """Encrypt JSON for a text column, if encryption is on."""
    return _TEXT_MARKER + b64encode(seal(document)).decode() if enabled() else document.decode()


def unseal_json(stored: str) -> str:
    if not stored.startswith(_TEXT_MARKER):
        return stored
    return unseal(b64decode(stored.removeprefix(_TEXT_MARKER))).decode()


def digest(content: bytes) -> str:
    """A hash to store. It is keyed when encryption is on, or it would confirm a guess."""
    key = keys().hashing
    return (hmac.new(key, content, "sha256") if key else hashlib.sha256(content)).hexdigest()


def is_current(stored: bytes | str) -> bool:
    """Whether the value is stored as it would be if it were written now."""
    if isinstance(stored, str):
        stored = b64decode(stored[4:12]) if stored.startswith(_TEXT_MARKER) else b""
    return (stored[:_HEADER_BYTES] if stored.startswith(_MARKER) else None) == keys().current


def _derived(key: bytes) -> tuple[bytes, AESGCM]:
    material = HKDF(SHA256(), 32 + _HEADER_BYTES - 1, None, b"agentserver at rest").derive(key)
    return _MARKER + material[32:], AESGCM(material[:32])
