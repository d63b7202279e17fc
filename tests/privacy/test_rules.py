"""Whose a thread or an item is, and what becomes of runs that are under way."""

import json

import psycopg
import pytest

from tests.console.support import say
from tests.harness import eventually, scratch_dir
from tests.privacy import dumps
from tests.privacy.support import client_of, erase, export, of_type, owned_thread


def test_a_node_that_outlives_the_erasure_writes_nothing_back(deployment, admin):
    client, gate = client_of(deployment, "slowpoke"), scratch_dir() / "gate"
    options = {"config": {"configurable": {"gate": str(gate)}}, "stream_mode": ["custom", "values"]}
    client.runs.create(
        owned_thread(client, "slowpoke"), "lingers", input=say("gooseberry"), **options
    )
    eventually(gate.exists)
    result = erase(admin, "slowpoke")
    assert "The user is erased" in result and "runs that are unfinished (1)" in result
    gate.unlink()
    eventually(gate.with_suffix(".done").exists)
    assert json.loads(gate.with_suffix(".done").read_text()) == ["store", "client"]
    late = "SELECT user_id, fairness_group FROM run_steps_usagetotal WHERE graph_id = 'lingers'"
    [(user, group)] = eventually(lambda: deployment.sql(late))
    assert user == group and f"Pseudonym {user} " in result
    assert dumps.having(dumps.dump(deployment), "gooseberry|slowpoke") == {}


def test_a_shared_thread_stays_unless_it_is_asked_for(deployment, admin):
    host, guest, helper = (client_of(deployment, name) for name in ("host", "guest", "helper"))
    hosts, guests = owned_thread(host, "host"), owned_thread(guest, "guest")
    joint = owned_thread(guest, ["guest", "host"])
    host.runs.wait(hosts, "chat", input=say("welcome"))
    guest.runs.wait(hosts, "chat", input=say("hello"), metadata={"note": "visiting"})
    guest.runs.create(hosts, "chat", input=say("later"), after_seconds=3600)
    helper.runs.wait(guests, "chat", input=say("may I help"))
    delayed = host.runs.create(hosts, "chat", input=say("never"), after_seconds=3600)["run_id"]
    guest.runs.cancel(hosts, delayed)

    exported = export(admin, "guest")
    assert [each["thread_id"] for each in of_type(exported, "thread")] == [guests]
    assert {each["thread_id"] for each in of_type(exported, "shared_thread")} == {hosts, joint}
    assert len(of_type(exported, "run")) == 2 and "welcome" not in json.dumps(exported)

    result = erase(admin, "guest")
    assert "keep what the user wrote: 2" in result and hosts in result
    assert "runs of others on their threads (1)" in result
    assert host.threads.search(ids=[guests]) == [] and host.threads.get(joint)
    assert host.threads.get(hosts)["status"] == "idle" and len(host.runs.list(hosts)) == 2
    assert not deployment.sql("SELECT 1 FROM runs_transition WHERE 'guest' IN (user_id, actor)")
    assert not deployment.sql("SELECT 1 FROM runs_run WHERE 'guest' IN (user_id, cancelled_by)")
    events = dumps.having(dumps.dump(deployment), "welcome")["redis"]
    assert any(hosts in each for each in events) and not any("hello" in each for each in events)
    assert len(helper.runs.wait(hosts, "chat", input=say("hi"))["messages"]) == 6

    assert "Shared threads removed: 1." in erase(admin, "helper", shared_threads="on")
    assert host.threads.search(ids=[hosts]) == []


def test_only_the_very_same_identity_matches(deployment, admin):
    names = ("ann.lee", "Ann.Lee", "ann.lee ", "ann", "*", "7")
    threads = {}
    for name in names:
        client = client_of(deployment, name)
        threads[name] = client.threads.create()["thread_id"]
        client.runs.wait(threads[name], "chat", input=say("hi"))
    client.store.put_item(["ann", "lee"], "k", {"text": "Ann's, about Lee"})
    client.store.put_item(["orders", "7"], "k", {"text": "An order"})
    numbered = client.threads.create(metadata={"user_id": 7})["thread_id"]
    about = client.threads.create(metadata={"owner": "ann", "user_id": "ann.lee"})["thread_id"]
    # An id that was once theirs, and has been taken by someone else since.
    reused = client.threads.create()["thread_id"]
    client.runs.wait(reused, "chat", input=say("hi"))
    client.threads.delete(reused)
    client.threads.create(thread_id=reused)

    assert "so they are left out: orders.7" in admin.read("privacy/erase/", identity="7")
    for name in ("ann.lee", "*", "7"):
        assert "The user is erased" in erase(admin, name)
    left = client.threads.search(ids=[*threads.values(), numbered, about, reused])
    kept = [threads[name] for name in ("Ann.Lee", "ann.lee ", "ann")]
    assert {each["thread_id"] for each in left} == {*kept, about, reused}
    namespaces = {"/".join(each) for each in client.store.list_namespaces()["namespaces"]}
    assert namespaces >= {"Ann_Lee/notes", "ann_lee /notes", "ann/notes", "ann/lee", "orders/7"}
    assert not namespaces & {"ann_lee/notes", "*/notes", "7/notes"}


def test_a_failure_is_reported_and_erasing_again_finishes(deployment, admin):
    client = client_of(deployment, "unlucky")
    client.runs.wait(owned_thread(client, "unlucky"), "chat", input=say("rhubarb"))
    deployment.sql(
        """CREATE TRIGGER broken BEFORE DELETE ON store_item
           FOR EACH ROW EXECUTE FUNCTION runs_refuse_audit_update()"""
    )
    try:
        assert "The erasure stopped part-way" in erase(admin, "unlucky")
    finally:
        deployment.sql("DROP TRIGGER broken ON store_item")
    assert "The user is erased" in erase(admin, "unlucky")
    assert dumps.having(dumps.dump(deployment), "rhubarb|unlucky") == {}
    assert "holds nothing" in admin.read("privacy/erase/", identity="unlucky")
    with pytest.raises(psycopg.Error, match="cannot be changed"):
        deployment.sql("SET agentserver.erasing = 'on'; UPDATE runs_transition SET status = 'x'")


def test_the_command_erases_nothing_without_a_yes(deployment):
    client = client_of(deployment, "unsure")
    thread_id = owned_thread(client, "unsure")
    refused = deployment.manage("erase-user", "unsure", check=False)
    assert refused.returncode == 1 and "Nothing was erased" in refused.stderr
    assert "Threads: 1" in refused.stdout and client.threads.get(thread_id)


@pytest.mark.parametrize(
    ("identity", "reason"), [("a\0b", "Null characters"), (f"erased-{'0' * 24}", "pseudonym")]
)
def test_what_is_no_identity_is_refused(admin, identity, reason):
    assert reason in admin.read("privacy/erase/", 400, identity=identity)
    assert "identity is empty" in admin.post("privacy/erase/", confirmation="x").text


def test_the_command_takes_a_shared_thread_but_not_in_a_dry_run(deployment):
    owner = client_of(deployment, "landlord")
    thread_id = owned_thread(owner, "landlord")
    client_of(deployment, "lodger").runs.wait(thread_id, "chat", input=say("damson"))
    command = ("erase-user", "lodger", "--shared-threads", "--noinput")
    shown = deployment.manage(*command, "--dry-run").stdout
    assert "are deleted too" in shown and thread_id in shown and "Erased" not in shown
    assert len(owner.runs.list(thread_id)) == 1
    assert "Erased" in deployment.manage(*command).stdout
    assert dumps.having(dumps.dump(deployment), "damson|lodger") == {}


def test_a_user_named_as_a_rule_begins_does_not_own_the_items_of_all(deployment, admin):
    client, namespace = client_of(deployment, "memories"), ["memories", "shop", "of-bystander"]
    owned_thread(client, "memories")
    client.store.put_item(namespace, "k", {"text": "greengage"})
    client.store.put_item(["memories", "shop", "of-memories"], "k", {"text": "sloe"})
    exported = of_type(export(admin, "memories"), "store_item")
    assert [each["value"] for each in exported] == [{"text": "sloe"}]
    assert "The user is erased" in erase(admin, "memories")
    assert client.store.get_item(namespace, "k")["value"] == {"text": "greengage"}


def test_runs_with_no_user_belong_to_the_owner_of_their_thread(deployment, admin):
    client, config = client_of(deployment, "gateway"), {"configurable": {"tone": "medlar"}}
    thread_id = owned_thread(client, "walk-in")
    client.runs.wait(thread_id, "chat", input=say("hi"), config=config)
    deployment.sql(  # As a project without auth handlers leaves them.
        """SET agentserver.erasing = 'on';
           UPDATE runs_transition SET user_id = '', actor = '' WHERE user_id = 'gateway';
           UPDATE runs_run SET user_id = '' WHERE user_id = 'gateway'"""
    )
    client.runs.wait(thread_id, "chat", input=say("from another user"))
    exported = export(admin, "walk-in")
    [run] = of_type(exported, "run")
    assert "medlar" in json.dumps(run) and of_type(exported, "model_call")
    result = erase(admin, "walk-in")
    assert "runs (1), runs of others on their threads (1)" in result
    assert dumps.having(dumps.dump(deployment), f"medlar|walk-in|{thread_id}") == {}
