"""Exporting and erasing a user whose data is under their tenant's key."""

import json

from cryptography.fernet import Fernet

from tests.console.support import Staff, add_staff
from tests.encryption.conftest import saying
from tests.privacy.support import erase, export, of_type


def test_an_export_is_decrypted_and_an_erasure_needs_no_key(server):
    add_staff(server, "admin", None)
    admin, (name, client), (_, other) = Staff(server, "admin"), server.tenant(), server.tenant()
    threads = [
        each.threads.create(metadata={"email": "a@b"})["thread_id"] for each in (client, other)
    ]
    client.runs.wait(threads[0], "chat", input=saying("remember marmalade"))
    other.runs.wait(threads[1], "chat", input=saying("pumpernickel"))
    client.runs.create(threads[0], "chat", input=saying("later"), after_seconds=3600)
    client.assistants.create("chat", context={"tone": "warm"})
    client.crons.create("chat", schedule="@yearly", input=saying("hi"))
    # The handlers encrypt `customer`, which is one of the project's owner keys.
    root = server.client(headers={"authorization": "root"})
    (server.keys / "root").write_bytes(Fernet.generate_key())
    made_for = [
        root.threads.create(metadata={"customer": each})["thread_id"] for each in (name, "x")
    ]

    exported = export(admin, name)
    assert {each["thread_id"] for each in of_type(exported, "thread")} == {threads[0], made_for[0]}
    with_text = {each["type"] for each in exported if "marmalade" in json.dumps(each)}
    assert with_text == {"thread", "checkpoint", "run", "store_item"}
    assert "agentserver_encryption" not in json.dumps(exported)

    (server.keys / name).unlink()
    result = erase(admin, name)
    assert "The user is erased" in result and "An encryption context holds the identity" in result
    assert server.places_with(name) == {"encryption_datakey"}
    left = root.threads.search(ids=[*threads, *made_for])
    assert {each["thread_id"] for each in left} == {threads[1], made_for[1]}
