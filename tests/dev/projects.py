"""Small projects for `dev` to serve."""

import json
import shutil
import subprocess
import sys

from tests.harness import ROOT, scratch_dir
from tests.harness.session import clean_environ

GRAPH = """
import os

from langgraph.graph import START, StateGraph
from words.greeting import GREETING


def greet(state):
    return {"text": f"{GREETING} {os.environ['WHOM']}"}


graph = StateGraph(dict).add_node(greet).add_edge(START, "greet").compile()
"""
GREET_WITH_THE_LIMIT = "from agentserver.compat import DEFAULT_RECURSION_LIMIT as GREETING"


def example_project():
    ignore = shutil.ignore_patterns(".*", "__pycache__")
    return shutil.copytree(ROOT / "examples/agent", scratch_dir() / "agent", ignore=ignore)


def greeter_project():
    project = scratch_dir()
    (project / "graph.py").write_text(GRAPH)
    (project / "words").mkdir()
    (project / "words/greeting.py").write_text("GREETING = 'hello'")
    (project / ".env").write_text("WHOM=world\n")
    write_config(project, "greeter")
    return project


def write_config(project, graph_id):
    config = {"dependencies": ["."], "graphs": {graph_id: "./graph.py:graph"}, "env": ".env"}
    (project / "langgraph.json").write_text(json.dumps(config))


def greeting(dev, graph_id="greeter"):
    with dev.client() as client:
        return client.runs.wait(None, graph_id, input={"text": ""})["text"]


def run_pytest(directory, *arguments, python=sys.executable, env=None):
    command = [python, "-P", "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
    environ = clean_environ() | (env or {})
    return subprocess.run(
        command, cwd=directory, env=environ, capture_output=True, text=True
    ).stdout
