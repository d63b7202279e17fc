from agentserver.console.display import redacted
from threads.checkpoints.metadata import without_secrets


def test_a_password_in_a_url_reaches_neither_pages_nor_checkpoints():
    given = {"database_url": "postgresql://me:p@ss@db/app", "site": "https://a.example/@me"}
    shown = {"database_url": "postgresql://db/app", "site": "https://a.example/@me"}
    assert redacted({"configurable": given}) == {"configurable": shown}
    assert without_secrets({"configurable": given})["configurable"] == shown
