"""One database goes from no encryption to chosen JSON keys, to handlers, and back."""

import json

import pytest
from cryptography.fernet import Fernet

from agentserver.db.encryption import config, handlers
from agentserver.project.env import ConfigError
from tests.config.conftest import use_project  # noqa: F401
from tests.encryption.conftest import CONFIG, Encrypted, saying

OLDEST, CHOSEN, NEWEST = "timbuktu", "samarkand", "zanzibar"


def test_older_data_stays_readable_and_reencrypt_brings_it_along(tmp_path):
    written = json.loads(CONFIG.read_text().replace('"./', f'"{CONFIG.parent}/'))
    section = json.dumps(written.pop("encryption"))
    (tmp_path / "langgraph.json").write_text(json.dumps(written))
    with Encrypted() as server:
        server.config = tmp_path / "langgraph.json"
        name, client = server.tenant()

        def restart(worker=True, **env):
            for process in server.processes:
                process.kill()
            server.redis.flushall()
            server.env |= env
            api = server.start_api(wait=False)
            if worker:
                server.start_worker()
            api.wait_until_ready()

        def turn(text):
            said = client.runs.wait(thread_id, "chat", input=saying(f"remember {text}"))
            return [message["content"].split()[-1] for message in said["messages"][::2]]

        restart()
        thread_id = client.threads.create(metadata={"email": OLDEST})["thread_id"]
        idle = client.threads.create(metadata={"email": OLDEST})["thread_id"]
        client.runs.wait(idle, "chat", input=saying(f"fail {OLDEST}"), raise_error=False)
        client.store.put_item([name], "old", {"email": OLDEST})
        turn(OLDEST)
        assert {"threads_thread", "runs_run", "store_item"} <= server.places_with(OLDEST)

        restart(LANGGRAPH_AES_KEY="k" * 32, LANGGRAPH_AES_JSON_KEYS="phone, said")
        nested = {"people": [{"phone": CHOSEN, "name": "Ada"}]}
        client.threads.update(thread_id, metadata=nested)
        assert turn(CHOSEN) == [OLDEST, CHOSEN]
        server.redis.flushall()  # Only handlers encrypt events.
        assert server.places_with(CHOSEN) == set()
        assert client.threads.count(metadata={"people": [{"name": "Ada"}]}) == 1

        restart(LANGGRAPH_ENCRYPTION=section)
        assert turn(NEWEST) == [OLDEST, CHOSEN, NEWEST]
        assert server.places_with(NEWEST) == set()
        sources = "--context-from=tenant=owner", "--context-from=tenant=namespace.0"
        # Without those, rows go under the default context, as imported ones do.
        (server.keys / "shared").write_bytes(Fernet.generate_key())
        server.env["AGENTSERVER_ENCRYPTION_CONTEXT"] = '{"tenant": "shared"}'
        server.manage("reencrypt")
        assert server.places_with(OLDEST) == set()
        server.manage("reencrypt", *sources)
        (server.keys / "shared").unlink()
        assert client.threads.get(idle)["metadata"]["email"] == OLDEST
        assert client.threads.get_history(idle) and client.runs.list(idle)
        # Looking for text would miss a compressed row.
        assert not server.sql("SELECT 1 FROM checkpoints_shareditem WHERE get_byte(data, 0) <> 193")
        again = server.manage("reencrypt", check=False).stdout.splitlines()
        assert again and all(line.endswith(": 0 rewritten") for line in again)

        gone = {"LANGGRAPH_AES_JSON_KEYS": None}
        server.manage("reencrypt", "--without-handlers", env=gone)
        restart(worker=False, LANGGRAPH_ENCRYPTION=None, **gone)
        assert len(client.threads.get_state(thread_id)["values"]["messages"]) == 6
        assert nested.items() <= client.threads.get(thread_id)["metadata"].items()
        assert client.threads.count(metadata={"email": OLDEST}) == 2
        assert client.store.get_item([name], "old")["value"] == {"email": OLDEST}


HANDLERS = """
from langgraph_sdk import Encryption
async def same(ctx, data):
    return data
number, empty, one_way, only_json = 3, Encryption(), Encryption(), Encryption()
one_way.encrypt.blob(same)
only_json.encrypt.json(same), only_json.decrypt.json(same)
"""


@pytest.mark.filterwarnings("ignore:The Encryption API is in beta")
@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"paht": "./mine.py:empty"}, "encryption.paht: there is no such setting"),
        ({"path": "./mine.ts:encryption"}, "JavaScript and TypeScript are not supported"),
        ({"path": "./mine.py:number"}, "expected a langgraph_sdk.Encryption, not int"),
        ({"path": "./mine.py:one_way"}, "needs both encrypt.blob and decrypt.blob"),
        ({"path": "./mine.py:empty"}, "nothing would encrypt graph state"),
        ({"path": "./mine.py:only_json"}, "nothing would encrypt graph state"),
    ],
)
def test_handlers_that_cannot_serve_stop_start_up(use_project, monkeypatch, section, message):  # noqa: F811
    use_project({"graphs": {"g": "./g.py:g"}, "encryption": section}, {"mine.py": HANDLERS})
    monkeypatch.setattr(config, "handlers_path", config.handlers_path.__wrapped__)
    with pytest.raises(ConfigError, match=message):
        handlers.load.__wrapped__()
