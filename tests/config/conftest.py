import json
import sys

import pytest

from agentserver import project
from agentserver.auth import callers
from agentserver.project import http, usercode

_CACHED = (usercode._extend_import_path, callers.config, callers.app_rules, http.config)


@pytest.fixture
def use_project(tmp_path, monkeypatch):
    """Writes a project and makes it this process's own, from another working directory."""

    def use(config, files=None):
        root = tmp_path / "my project"
        text = config if isinstance(config, str | bytes) else json.dumps(config)
        for name, content in {"langgraph.json": text, **(files or {})}.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
        read = project.read_project(root / "langgraph.json")
        for module in (project, project.config):
            monkeypatch.setattr(module, "current", lambda: read)
        return read

    monkeypatch.chdir("/")
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)
    _forget()
    yield use
    _forget()
    for name in sys.modules.keys() - before:
        if str(tmp_path) in repr(vars(sys.modules[name]).get("__file__") or "") or name.startswith(
            ("_project_", "shop", "src")
        ):
            del sys.modules[name]


def _forget():
    for cached in _CACHED:
        cached.cache_clear()
