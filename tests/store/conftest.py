import json
import shutil
from pathlib import Path
from uuid import uuid4

import pytest


@pytest.fixture
def root():
    return uuid4().hex


@pytest.fixture
def project_with(tmp_path):
    """Writes the test app with another `store` section, and gives the path of its config."""

    def write(store):
        shutil.copy(Path(__file__).parent / "app/memory.py", tmp_path)
        config = tmp_path / "langgraph.json"
        config.write_text(json.dumps({"graphs": {"notes": "./memory.py:notes"}, "store": store}))
        return config

    return write
