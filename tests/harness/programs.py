"""Programs that only some tests need."""

import os
import shutil

import pytest


def require(*names):
    """The path of the first that is installed. With none, the test is skipped, or fails in CI."""
    for name in names:
        if found := shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin"):
            return found
    assert not os.environ.get("CI"), f"CI must install {names[0]}"
    return pytest.skip(f"Needs {names[0]} on PATH")
