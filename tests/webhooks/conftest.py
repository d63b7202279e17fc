import dataclasses

import pytest

from agentserver import project
from tests.webhooks.receiver import Receiver
from webhooks import config


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture
def configure(monkeypatch):
    """Gives this process the `webhooks` section that the keywords spell."""

    def apply(http=None, **section):
        document = {"webhooks": section, "http": http}
        read = config.read(dataclasses.replace(project.current(), document=document))
        monkeypatch.setattr(config, "current", lambda: read)
        return read

    return apply
