"""The conformance app, with other settings."""

import json
from pathlib import Path

from tests.harness import CONFORMANCE_CONFIG, scratch_dir


def custom(name):
    return {"path": f"{Path(__file__).parent}/app/savers.py:{name}"}


def config_with(**sections):
    app = CONFORMANCE_CONFIG.parent
    graphs = json.loads(CONFORMANCE_CONFIG.read_text())["graphs"]
    graphs = {name: str(app / path) for name, path in graphs.items()}
    path = scratch_dir() / "langgraph.json"
    path.write_text(json.dumps({"dependencies": [str(app)], "graphs": graphs, **sections}))
    return path
