from agentserver.console.display import redacted
from threads.checkpoints.metadata import without_secrets


def test_a_password_in_a_url_reaches_neither_pages_nor_checkpoints():
    given = {"database_url": "postgresql://me:p@ss@db/app", "site": "https://a.example/@me"}
    shown = {"database_url": "postgresql://db/app", "site": "https://a.example/@me"}
    assert redacted({"configurable": given}) == {"configurable": shown}
    assert without_secrets({"configurable": given})["configurable"] == shown


def test_plain_keys_and_counts_are_shown_and_a_services_key_is_not():
    plain = dict.fromkeys(("customer_key", "sortKey", "max_token", "token_count"), "57")
    names = ("stripe_key", "customer_api_key", "sse_customer_key", "token", "secret_max_token")
    secret = {**dict.fromkeys(names, "57"), "cache_key": "sk-" + "a" * 30}
    assert redacted(plain | secret) == plain | dict.fromkeys(secret, "(hidden)")
    # Clients read checkpoints, so those leave out every name that could be a secret's.
    assert without_secrets({"configurable": plain | secret})["configurable"] == {}
