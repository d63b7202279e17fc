"""The pytest plugin and `new`, each through a pytest of its own, as a project's authors run it."""

import shutil
import subprocess
import sys

import pytest

from tests.dev.projects import greeter_project, run_pytest
from tests.harness import ROOT, scratch_dir
from tests.harness.deployment import AGENTSERVER
from tests.harness.session import clean_environ
from tests.webhooks.receiver import Receiver

OVERRIDING_SETTINGS = """
from dotenv import load_dotenv

load_dotenv(".env", override=True)
from agentserver.settings import *
"""
TELLS_ITS_URL = """
from langgraph.graph import START, StateGraph

def tell(state, config):
    return {"url": config["metadata"]["langgraph_api_url"]}

graph = StateGraph(dict).add_node(tell).add_edge(START, "tell").compile()
"""
ASKS_FOR_THE_URL = """
def test_it(agentserver):
    assert agentserver.client().runs.wait(None, "greeter", input={}) == {"url": agentserver.url}
"""


def test_a_project_with_tenants():
    project = shutil.copytree(ROOT / "tests/dev/tenants", scratch_dir() / "tenants")
    output = run_pytest(project.parent, "tenants/checks.py")
    assert "1 failed, 6 passed" in output, output
    _, _, log = output.partition("Captured stdout teardown")
    assert 'raise ValueError("the teapot broke")' in log


@pytest.mark.parametrize(("example", "passed"), [("agent", 3), ("django", 2)])
def test_the_examples_pass_their_tests(example, passed):
    output = run_pytest(ROOT, f"examples/{example}")
    assert output.splitlines()[-1].startswith(f"{passed} passed"), output


def test_a_project_that_cannot_start_says_why():
    project = scratch_dir()
    (project / "test_it.py").write_text("def test_it(agentserver): pass")
    assert "There is no langgraph.json" in run_pytest(project)
    (project / "pytest.ini").write_text("[pytest]\nagentserver_config = other.json")
    (project / "other.json").write_text("{,}")
    assert "other.json is not valid JSON" in run_pytest(project)


def test_the_plugin_costs_other_test_runs_nothing():
    loaded = "import sys, agentserver.testing.plugin; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", loaded], text=True).split()
    assert not {"django", "httpx", "langgraph_sdk", "pydantic"} & set(modules)


def test_new_replaces_nothing():
    project = scratch_dir()
    (project / ".env").write_text("KEY=mine")
    command = [*AGENTSERVER, "new", project]
    done = subprocess.run(command, env=clean_environ(), capture_output=True, text=True)
    assert done.returncode == 1
    assert f"would replace {project}/.env" in done.stderr
    assert [(path.name, path.read_text()) for path in project.iterdir()] == [(".env", "KEY=mine")]


@pytest.fixture
def datadog():
    with Receiver() as mock:
        yield mock


def test_settings_that_load_a_deployments_variables_do_not_reach_it(datadog):
    real = {
        "DD_API_KEY": "made-up",
        "LSD_DD_ENDPOINT": datadog.url,
        "AGENTSERVER_DATABASE_URI": "postgresql:///the_real_one?host=/nowhere",
        "AGENTSERVER_REDIS_URI": "unix:///nowhere",
        "AGENTSERVER_PUBLIC_URL": "https://agents.invalid",
        "AGENTSERVER_SELF_URL": "https://agents.invalid",
        "DJANGO_SETTINGS_MODULE": "site_settings",
    }
    project = greeter_project()
    (project / ".env").write_text("".join(f"{name}={value}\n" for name, value in real.items()))
    (project / "site_settings.py").write_text(OVERRIDING_SETTINGS)
    (project / "graph.py").write_text(TELLS_ITS_URL)
    (project / "test_it.py").write_text(ASKS_FOR_THE_URL)
    root = scratch_dir()  # From above the project, no argument leads to its config.
    shutil.move(project, root / "backend")
    output = run_pytest(root)
    assert output.splitlines()[-1].startswith("1 passed"), output
    assert datadog.calls.empty()


def test_the_tests_of_two_projects_are_not_run_against_one():
    root = scratch_dir()
    for name in ("one", "two"):
        (root / name).mkdir()
        (root / name / "langgraph.json").write_text("{}")
        (root / name / f"test_{name}.py").write_text("def test_it(agentserver): pass")
    assert "These tests belong to several projects" in run_pytest(root, "one", "two")
