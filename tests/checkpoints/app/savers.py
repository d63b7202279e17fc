import os
from contextlib import asynccontextmanager

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer


@asynccontextmanager
async def stock():
    async with AsyncPostgresSaver.from_conn_string(os.environ["DATABASE_URI"]) as saver:
        yield saver


class Forgetful(InMemorySaver):
    async def aput_writes(self, config, writes, task_id):
        pass


def encrypted():
    return InMemorySaver(serde=EncryptedSerializer.from_pycryptodome_aes())


def unreachable():
    raise OSError("no route to the database")


empty = BaseCheckpointSaver()
forgetful = Forgetful()
in_memory = InMemorySaver()
text = "not a saver"
