"""A project's top-level modules may have the same names as the server's packages."""

import json
import subprocess
import sys

import pytest

from tests.harness import Deployment, clean_environ, scratch_dir

GRAPH = """
from langgraph.graph import START, StateGraph
{imports}

graph = StateGraph(dict).add_node("act", lambda _: dict(word=WORD)).add_edge(START, "act")
"""
SUPPORT = """
import importlib
import pkgutil
from typing import TypedDict

import assistants.models
import webhooks
from assistants import GREETING
from langgraph.graph import START, StateGraph
from runs.models import Run

from .models import Ticket


class State(TypedDict, total=False):
    ticket: Ticket
    seen: list


def act(state):
    from runs import attempt_1

    seen = [
        *(GREETING, webhooks.WORD, attempt_1.WORD, Run._meta.db_table),
        assistants.models.Ticket is Ticket,
        importlib.import_module("assistants.models").Ticket is Ticket,
        pkgutil.resolve_name("runs.attempt_1") is attempt_1,
        isinstance(state.get("ticket"), Ticket),
    ]
    return {"ticket": Ticket("tea"), "seen": seen}


graph = StateGraph(State).add_node(act).add_edge(START, "act")
"""
FILES = {
    "assistants/__init__.py": "GREETING = 'hello'",
    "assistants/models.py": "import dataclasses\n@dataclasses.dataclass\nclass Ticket:\n item: str",
    "assistants/tasks.py": "raise SystemExit('Not a chore of the server')",
    "assistants/admin.py": "raise SystemExit('Not an admin page of the server')",
    "assistants/support.py": SUPPORT,
    "webhooks.py": GRAPH.format(imports="WORD = 'hook'"),
    "runs/attempt_1.py": GRAPH.format(imports="WORD = 'attempt'"),
    "src/threads/sort.py": GRAPH.format(imports="from .search import WORD"),
    "src/threads/search.py": "from crons.nightly import WORD",
    "src/crons/__init__.py": "",
    "src/crons/nightly.py": GRAPH.format(imports="WORD = 'night'"),
}
GRAPHS = {
    "support": "./assistants/support.py:graph",
    "hook": "./webhooks.py:graph",
    "attempt": "./runs/attempt_1.py:graph",
    "sort": "./src/threads/sort.py:graph",
    "night": "crons.nightly:graph",
}


def written(files, **config):
    root = scratch_dir()
    for name, text in {**files, "langgraph.json": json.dumps(config)}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root / "langgraph.json"


@pytest.fixture(scope="module")
def deployment():
    # The processes start with `python -m` in the project, which puts it first on the path.
    serde = {"allowed_msgpack_modules": [["assistants", "models", "Ticket"]]}
    config = written(FILES, graphs=GRAPHS, dependencies=["."], checkpointer={"serde": serde})
    with Deployment(config) as started:
        started.start()
        yield started


@pytest.mark.parametrize(
    ("graph", "word"),
    [("hook", "hook"), ("attempt", "attempt"), ("sort", "night"), ("night", "night")],
)
def test_a_graph_in_a_module_named_like_ours_runs(deployment, graph, word):
    assert deployment.client().runs.wait(None, graph, input={}) == {"word": word}


def test_the_projects_imports_give_its_own_modules_and_its_state_comes_back(deployment):
    client = deployment.client()
    thread_id = client.threads.create()["thread_id"]
    client.runs.wait(thread_id, "support", input={"seen": []})
    seen = client.runs.wait(thread_id, "support", input={"seen": []})["seen"]
    assert seen == ["hello", "hook", "attempt", "runs_run", True, True, True, True]


def test_only_an_ambiguous_import_is_refused():
    statements = {
        "from runs import attempt_1, signals": "`from runs import attempt_1, signals` is ambiguous",
        "import runs.attempt_1, runs.signals": "`import runs.signals` is ambiguous",
        "import agentserver": "`import agentserver` is ambiguous",
        "from runs import attempt_1; from runs import signals": "loaded",
        "import runs.absent": "No module named",
    }
    files = {f"g{at}.py": f"{text}\nx = 'loaded'" for at, text in enumerate(statements)}
    config = written({**files, "runs/attempt_1.py": "", "agentserver.py": ""}, graphs=GRAPHS)
    script = f"""
from agentserver.project import usercode
for name in {list(files)}:
    try:
        print(usercode.load(f"./{{name}}:x", "graph"))
    except Exception as error:
        print(repr(error))
"""
    env = clean_environ() | {"AGENTSERVER_CONFIG": str(config)}
    lines = subprocess.check_output([sys.executable, "-c", script], env=env, text=True).splitlines()
    for (name, expected), line in zip(
        zip(files, statements.values(), strict=True), lines, strict=True
    ):
        assert expected in line and (name in line or line == "loaded")
