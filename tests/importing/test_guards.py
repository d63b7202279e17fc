"""What keeps the source, its credentials and the copy safe."""

from contextlib import closing
from uuid import uuid4

import psycopg
import pytest
from django.db import transaction
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from agentserver import db
from agentserver.importing import copying
from agentserver.importing.options import Options
from agentserver.importing.sources.base import Refused, SourceError
from agentserver.importing.sources.codec import Codec
from agentserver.importing.sources.opening import open_source
from agentserver.importing.sources.postgres import Database
from tests.console.support import say
from tests.harness import free_port
from tests.importing.app.graphs import nested
from tests.importing.support import run
from threads.checkpoints.bulk import BulkSaver


def codec():
    return Codec(JsonPlusSerializer(), allow_pickle=False)


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("postgresql://me:hush@127.0.0.1:{port}/db", "cannot be read"),
        ("postgresql://me:a@hush@127.0.0.1:{port}/db", "Percent-encode"),
        ("postgresql://me:hush/x@127.0.0.1:{port}/db", "Percent-encode"),
        ("postgresql://me:hush%zz@127.0.0.1:{port}/db", "Percent-encode"),
        ("http://127.0.0.1:{port}/?key=hush", "not a server's URL"),
        ("mysql://me:hush@127.0.0.1:{port}/db", "SOURCE must be"),
        ("password=hush", "SOURCE must be"),
        ("{folder}/none.db", "There is no file"),
        (__file__, "not a database"),
    ],
)
def test_a_bad_source_is_named_without_its_password(address, cause, tmp_path):
    with pytest.raises(SourceError, match=cause) as raised:
        open_source(address.format(port=free_port(), folder=tmp_path), codec(), Options())
    assert "hush" not in str(raised.value) and not any(tmp_path.iterdir())


def test_the_source_cannot_be_written_to(source_uri):
    with (
        closing(Database(source_uri)) as database,
        pytest.raises(psycopg.errors.ReadOnlySqlTransaction),
    ):
        database.rows("CREATE TABLE mine ()")
    with pytest.raises(SourceError, match="no tables of LangGraph"):
        open_source(source_uri, codec(), Options())


def test_a_checkpoint_that_reads_back_differently_is_refused(source_uri, saver, monkeypatch):
    run(nested, saver, "one", say("pay"))
    monkeypatch.setattr(BulkSaver, "put_numbered", lambda *_: None)
    with (
        closing(open_source(source_uri, codec(), Options())) as source,
        source.history("one") as history,
        pytest.raises(Refused, match="did not read back"),
    ):
        db.call(transaction.atomic(copying.copy), history, str(uuid4()), codec())
