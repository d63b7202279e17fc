import io

import pytest
from django.core.management import call_command

from agentserver.db import encryption
from agentserver.db.fields import JsonTextField
from agentserver.project.env import ConfigError
from tests.checkpoints.graphs import (
    EVERYTHING,
    TABLES,
    heard,
    new_thread,
    run_saver,
    say,
    thread_of,
)
from threads.checkpoints import api
from threads.checkpoints.saver import Saver

OLD, NEW = "o" * 16, "n" * 32
PRIVATE = "the private words"


def rows_in_clear(sql, config):
    """The rows with any bytes that are not sealed. Looking for text would miss compressed ones."""
    query = "SELECT * FROM {} WHERE thread_id = %s"
    rows = [row for name in TABLES for row in sql.execute(query.format(name), [thread_of(config)])]
    return sum(any(type(each) is bytes and each[0] != 0xC1 for each in row) for row in rows)


def test_no_state_is_in_clear_even_after_pruning(sql, use_keys):
    use_keys(NEW)
    config = new_thread()
    given = {"action": PRIVATE, "turn": 1, "seldom": [PRIVATE], "records": [{PRIVATE: 1}]}
    result = EVERYTHING.compile(run_saver()).invoke(given, config)
    assert rows_in_clear(sql, config) == 0
    api.keep_latest(thread_of(config))
    assert rows_in_clear(sql, config) == 0
    assert EVERYTHING.compile(Saver()).get_state(config).values == result


def test_elements_are_still_stored_once(use_keys):
    use_keys(NEW)
    config = new_thread()
    for _ in range(8):
        say(config, "x" * 5000)
    # Sixteen messages, and the input that each turn began with.
    assert api.storage(thread_of(config))["channel_values"]["bytes"] < 18 * 5500


def test_a_key_can_be_added_rotated_and_retired(sql, use_keys):
    sql.execute(f"TRUNCATE checkpoints_item, {', '.join(TABLES)}")
    config = new_thread()
    say(config, PRIVATE)
    say(new_thread(), "large enough to have a hash" * 200)
    use_keys(OLD)
    say(config, "second")
    use_keys(NEW)
    with pytest.raises(encryption.Undecryptable, match="LANGGRAPH_AES_FALLBACK_KEYS"):
        heard(config)
    use_keys(NEW, fallback=f"{'x' * 24}, {OLD}")
    say(config, "third")
    assert rows_in_clear(sql, config) > 0
    call_command("reencrypt", stdout=io.StringIO())
    use_keys(NEW)
    assert not sql.execute("SELECT digest FROM checkpoints_shareditem WHERE digest > ''").fetchall()
    assert rows_in_clear(sql, config) == 0
    assert heard(config)[::2] == [PRIVATE, "second", "third"]
    use_keys(legacy=NEW)  # With no key to encrypt with, it decrypts for good.
    call_command("reencrypt", stdout=io.StringIO())
    use_keys()
    assert heard(config)[::2] == [PRIVATE, "second", "third"]


def test_a_json_text_column_is_encrypted_and_still_reads_older_rows(use_keys):
    field, value = JsonTextField(), {"said": PRIVATE}
    clear = field.get_db_prep_value(value, None)
    use_keys(NEW)
    sealed = field.get_db_prep_value(value, None)
    assert PRIVATE not in sealed
    assert [field.from_db_value(each, None, None) for each in (clear, sealed)] == [value, value]
    assert [encryption.is_current(each) for each in (clear, sealed)] == [False, True]


def test_stored_hashes_depend_on_the_key(use_keys):
    def digest(key):
        use_keys(key)
        return encryption.digest(b"yes")

    assert len({digest(key) for key in ("", OLD, NEW, NEW)}) == 3


def test_altered_ciphertext_is_refused(use_keys):
    use_keys(NEW)
    sealed = encryption.seal(b"state")
    with pytest.raises(encryption.Undecryptable):
        encryption.unseal(sealed[:-1] + bytes([sealed[-1] ^ 1]))


@pytest.mark.parametrize("name", ["KEY", "FALLBACK_KEYS", "LEGACY_KEY", "JSON_KEYS"])
def test_a_setting_that_cannot_be_honoured_stops_start_up(name, use_keys, monkeypatch):
    use_keys()
    monkeypatch.setattr(encryption.config, "json_keys", encryption.config.json_keys.__wrapped__)
    monkeypatch.setenv(f"LANGGRAPH_AES_{name}", "hunter2")
    with pytest.raises(ConfigError, match=f"LANGGRAPH_AES_{name}") as refusal:
        encryption.check_settings()
    assert "hunter2" not in str(refusal.value)
