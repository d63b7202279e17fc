"""Other checkpointers, in this process."""

import os
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from uuid import uuid4

import pytest
from django.core.management import CommandError, call_command
from langgraph.checkpoint.mongodb import MongoDBSaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.graph import MessagesState
from langgraph.types import Command
from pymongo import MongoClient

from agentserver.api.errors import Invalid
from agentserver.background import eventloop
from agentserver.db import encryption
from agentserver.project.env import ConfigError
from agentserver.runtime import backends
from tests.checkpoints.graphs import DELTAS, ECHO, chain, new_thread, run_saver, say, thread_of
from tests.checkpoints.projects import custom
from threads.checkpoints import api, backend, config

KEY = "k" * 32
MONGO = {"backend": "mongo"}


@contextmanager
def opened():
    held = backend.checkpointer_lifespan("api")
    eventloop.call(held.__aenter__())
    try:
        yield backends.checkpointer()
    finally:
        eventloop.call(held.__aexit__(None, None, None))


@pytest.fixture(params=["stock", "mongo"])
def chosen(request, configure):
    if request.param == "mongo":
        uri = request.getfixturevalue("mongo_uri")
        configure(LS_DEFAULT_CHECKPOINTER_BACKEND="mongo", LS_MONGODB_URI=uri)
    else:
        with PostgresSaver.from_conn_string(os.environ["DATABASE_URI"]) as stock:
            stock.setup()
        configure(custom("stock"))


@pytest.fixture
def saver(chosen):
    with opened() as external:
        yield external


def test_a_lost_lease_stops_the_writes(saver):
    thread = new_thread()
    with pytest.raises(api.LeaseLost):
        say(thread, "late", api.for_run(api.Fence(uuid4(), "SELECT 1 WHERE false", {})))
    assert saver.get_tuple(thread) is None


def test_synchronous_calls_work_on_the_loop_and_keep_secrets_out(saver):
    async def outer(state):
        return ECHO.compile().invoke(state)

    thread, graph = new_thread(), chain(MessagesState, outer).compile(run_saver())
    thread["configurable"] |= {"api_key": "s3cret", "model": "small"}
    result = eventloop.spawn(graph.ainvoke({"messages": [("user", "hi")]}, thread)).result(60)
    assert len(result["messages"]) == 2
    metadata = saver.get_tuple(thread).metadata
    assert (metadata["model"], metadata.get("api_key")) == ("small", None)


def test_a_copy_keeps_delta_state_and_can_be_resumed(saver):
    def run(given, thread):
        return DELTAS.compile(run_saver()).invoke(given, thread)

    source, target = new_thread(), new_thread()
    run({"turn": 1}, source)
    api.copy_thread(thread_of(source), thread_of(target))
    for answer in ("one", "two"):
        results = [run(Command(resume=answer), thread) for thread in (source, target)]
    assert results[0] == results[1]
    assert results[1]["seldom"][-2:] == ["one", "two"]


def test_what_it_cannot_do_is_refused_by_name(saver):
    with pytest.raises(Invalid, match="rollback.*adelete_for_runs"):
        api.require("rollback")
    thread = new_thread()
    DELTAS.compile(run_saver()).invoke({"turn": 1}, thread)
    with pytest.raises(Invalid, match="prune.*(aprune|DeltaChannel)"):
        api.keep_latest(thread_of(thread))


def test_check_backend_passes_and_leaves_nothing(chosen, capsys):
    def stored():
        with opened() as saver:
            return len(list(saver.list(None)))

    before = stored()
    call_command("check-backend")
    report = capsys.readouterr().out
    assert "checkpointer delete_for_runs: not supported" in report
    assert "store: 6 passed, 0 failed" in report
    assert stored() == before


def test_check_backend_finds_every_capability_in_the_built_in_saver(capsys):
    call_command("check-backend")
    assert capsys.readouterr().out.count(" passed, 0 failed") == 9


def test_check_backend_names_what_is_broken(configure):
    configure(custom("forgetful"))
    with pytest.raises(CommandError, match="checkpointer put_writes"):
        call_command("check-backend")


def test_mongo_is_encrypted_still_filters_and_reads_what_a_legacy_key_wrote(configure, mongo_uri):
    thread, legacy = new_thread(), "l" * 16
    with MongoClient(mongo_uri) as client:
        database = client.get_default_database()
        serde = EncryptedSerializer.from_pycryptodome_aes(key=legacy.encode())
        say(thread, "earlier", MongoDBSaver(client, database.name, serde=serde))
        keys = {"LANGGRAPH_AES_KEY": KEY, "LANGGRAPH_AES_LEGACY_KEY": legacy}
        configure(MONGO, LS_MONGODB_URI=mongo_uri, **keys)
        with opened() as saver:
            assert say(thread, "private")["messages"][0].content == "earlier"
            assert len(list(saver.list(thread, filter={"source": "input"}))) == 2
        documents = [*database.checkpoints.find(), *database.checkpoint_writes.find()]
        assert "private" not in repr(documents)


@pytest.mark.parametrize(
    ("section", "variables", "message"),
    [
        (custom("empty"), {}, "does not implement aget_tuple, alist"),
        (custom("text"), {}, "checkpointer.path.*expected a BaseCheckpointSaver"),
        (custom("unreachable"), {}, "checkpointer.path.*no route to the database"),
        (custom("forgetful"), {"LANGGRAPH_AES_KEY": KEY}, "must encrypt for itself"),
        (custom("stock") | MONGO, {}, "conflicts"),
        ({"backend": "sqlite"}, {}, "checkpointer.backend"),
        ({"serde": {"allowed_msgpack_modules": ["a.B"]}}, {}, "serde.allowed_msgpack_modules"),
        (None, {"LS_DEFAULT_CHECKPOINTER_BACKEND": "custom"}, "needs checkpointer.path"),
        (None, {"LS_DEFAULT_CHECKPOINTER_BACKEND": "redis"}, "LS_DEFAULT_CHECKPOINTER_BACKEND"),
        (MONGO, {"LS_MONGODB_URI": ""}, "needs LS_MONGODB_URI"),
        (MONGO, {"LS_CHECKPOINT_DELETE": '{"enabled": true}'}, "only with the built-in"),
        (None, {"LS_CHECKPOINT_DELETE": '{"batchSize": 0}'}, "LS_CHECKPOINT_DELETE: batchSize"),
        (None, {"LS_CHECKPOINT_DELETE": "yes"}, "LS_CHECKPOINT_DELETE: Invalid JSON"),
    ],
)
def test_a_wrong_setting_stops_start_up(configure, section, variables, message):
    configure(section, **variables)
    with pytest.raises(ConfigError, match=message):
        config.deferred_deletion()
        with opened():
            pass


def test_a_mongo_address_must_name_a_database(configure, mongo_server):
    configure(MONGO, LS_MONGODB_URI=mongo_server)
    with pytest.raises(ConfigError, match="must name a database"), opened():
        pass


def test_a_custom_saver_that_encrypts_for_itself_keeps_its_cipher(configure):
    configure(custom("encrypted") | {"serde": {"pickle_fallback": False}}, LANGGRAPH_AES_KEY=KEY)
    with opened() as saver:
        assert encryption.enabled()
        assert saver.inner.serde.dumps_typed("state")[0] == "msgpack+aes"


def test_the_serde_section_limits_what_is_built(configure):
    def through(value, **serde):
        configure({"serde": serde})
        return config.serializer().loads_typed(config.serializer().dumps_typed(value))

    assert through(Allowed(1)) == Allowed(1)
    assert through(Allowed(1), allowed_msgpack_modules=[["other", "Class"]]) == {"x": 1}
    assert through(Allowed(1), allowed_msgpack_modules=[[*__name__.split("."), "Allowed"]]).x == 1
    assert through(Fraction(1, 3)) == Fraction(1, 3)
    with pytest.raises(TypeError):
        through(Fraction(1, 3), pickle_fallback=False)


@dataclass
class Allowed:
    x: int
