from uuid import uuid4

import pytest


@pytest.fixture
def root():
    return uuid4().hex
