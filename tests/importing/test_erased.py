"""An imported user can be erased, and the next import does not bring them back."""

from langgraph.store.postgres import PostgresStore

from tests.console.support import say
from tests.importing.app.graphs import nested
from tests.importing.support import run
from tests.privacy import dumps
from tests.privacy.support import erase, export


def test_an_erased_user_stays_erased(here, staff, source_uri, saver):
    (store := PostgresStore(saver.conn)).setup()
    for user, word in (("leaver", "marmalade"), ("stayer", "pumpernickel")):
        run(nested, saver, f"chat of {user}", say(f"pay {word}"), user_id=user)
        store.put((user,), "likes", {"text": word})
    here.manage("import", source_uri, "--graph=nested")
    assert {"thread": 1, "store_item": 1}.items() <= export(staff, "leaver")[-1]["counts"].items()
    theirs = dumps.having(dumps.dump(here), "pumpernickel|stayer")

    assert "The user is erased" in erase(staff, "leaver")
    here.manage("import", source_uri, "--graph=nested")
    after = dumps.dump(here)
    assert dumps.having(after, "marmalade|leaver") == {}
    assert dumps.having(after, "pumpernickel|stayer") == theirs
