"""Checkpoints in MongoDB. Needs the `mongo` extra."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.mongodb import MongoDBSaver
from langgraph.checkpoint.serde.base import CipherProtocol, SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from pymongo import MongoClient

from agentserver.db import encryption
from agentserver.project import env
from threads.checkpoints import config as settings

COPY_BATCH = 100


class MongoSaver(MongoDBSaver):
    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """List checkpoints.

        It filters here, since the stock saver compares serialized values, which encryption defeats.
        """
        wanted_id = config and config["configurable"].get("checkpoint_id")
        found = super().list(config, before=before, limit=None if filter or wanted_id else limit)
        matching = (
            each
            for each in found
            if (filter or {}).items() <= each.metadata.items()
            and (not wanted_id or wanted_id == each.checkpoint["id"])
        )
        return islice(matching, limit)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        for collection in (self.writes_collection, self.checkpoint_collection):
            documents = collection.find({"thread_id": source_thread_id}, {"_id": False})
            while batch := [*islice(documents, COPY_BATCH)]:
                collection.insert_many(each | {"thread_id": target_thread_id} for each in batch)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await asyncio.to_thread(self.copy_thread, source_thread_id, target_thread_id)


class Cipher(CipherProtocol):
    def encrypt(self, plaintext: bytes) -> tuple[str, bytes]:
        return ("aesgcm", encryption.seal(plaintext)) if encryption.enabled() else ("", plaintext)

    def decrypt(self, ciphername: str, ciphertext: bytes) -> bytes:
        if ciphername == "aes":
            return _legacy_cipher().decrypt(ciphername, ciphertext)
        return encryption.unseal(ciphertext) if ciphername else ciphertext


@contextmanager
def connected() -> Iterator[MongoSaver]:
    if not (uri := env.text("LS_MONGODB_URI")):
        raise env.ConfigError("The mongo checkpointer needs LS_MONGODB_URI")
    with MongoClient[Any](uri) as client:
        if (name := client.get_default_database(default="admin").name) == "admin":
            raise env.ConfigError("LS_MONGODB_URI must name a database in its path")
        yield MongoSaver(client, name, serde=_serializer())


def _serializer() -> SerializerProtocol:
    plain = settings.serializer()
    return EncryptedSerializer(Cipher(), plain) if encryption.keys().by_header else plain


def _legacy_cipher() -> CipherProtocol:
    """The cipher for what LangGraph's EncryptedSerializer wrote, which names no key."""
    for name in ("LANGGRAPH_AES_LEGACY_KEY", "LANGGRAPH_AES_KEY"):
        for key in encryption.given_keys(name):
            return EncryptedSerializer.from_pycryptodome_aes(key=key).cipher
    raise encryption.Undecryptable
