from pathlib import Path
from uuid import uuid4

import pytest
from cryptography.fernet import Fernet

from tests.harness import Deployment, scratch_dir
from tests.webhooks.receiver import Receiver

CONFIG = Path(__file__).parent / "app/langgraph.json"


class Encrypted(Deployment):
    """A deployment with a key service. It remembers no key, so that a test need not wait."""

    def __init__(self):
        self.keys = scratch_dir()
        env = {"KEY_SERVICE": self.keys, "AGENTSERVER_ENCRYPTION_CACHE_SECONDS": 0}
        super().__init__(CONFIG, env | {"AGENTSERVER_ENCRYPTION_TIMEOUT_SECONDS": 2})

    def tenant(self):
        """A new tenant's name and client."""
        (self.keys / (name := f"t{uuid4().hex[:8]}")).write_bytes(Fernet.generate_key())
        return name, self.client(headers={"authorization": name})

    def places_with(self, text):
        """The tables and the keys of Redis that hold a text, in any column or as bytes."""
        tables = self.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        holds = "SELECT '{0}' FROM {0} t WHERE t::text ILIKE %(text)s OR t::text LIKE %(bytes)s"
        query = " UNION ".join(holds.format(name) for (name,) in tables)
        wanted = {"text": f"%{text}%", "bytes": f"%{text.encode().hex()}%"}
        read = {
            b"stream": self.redis.xrange,
            b"hash": self.redis.hgetall,
            b"string": self.redis.get,
        }
        keys = [
            key.decode()
            for key in self.redis.scan_iter()
            if text in repr(read.get(self.redis.type(key), str)(key))
        ]
        return {name for (name,) in self.sql(query, wanted)} | set(keys)


@pytest.fixture(scope="module")
def receiver():
    with Receiver() as listening:
        yield listening


@pytest.fixture(scope="module")
def server(receiver):
    """The receiver outlives it, since a webhook may be sent again."""
    with Encrypted() as deployment:
        deployment.start()
        yield deployment


def saying(text):
    return {"messages": [{"role": "user", "content": text}]}
