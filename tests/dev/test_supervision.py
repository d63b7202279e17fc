"""One `dev` that is edited and has its children killed. Each test leaves it serving."""

import os
import subprocess
from contextlib import contextmanager

import httpx
import pytest
from langgraph_sdk.errors import APIStatusError

from tests.dev.projects import GREET_WITH_THE_LIMIT, greeter_project, greeting, write_config
from tests.harness import ROOT, clean_environ, eventually, scratch_dir
from tests.harness.deployment import AGENTSERVER
from tests.harness.dev import READY, Dev

WAITING = "Waiting for the next edit"


@pytest.fixture(scope="module")
def project():
    return greeter_project()


@pytest.fixture(scope="module")
def library():
    """A module outside the project, which every Python of `dev` imports as it starts."""
    file = scratch_dir() / "sitecustomize.py"
    file.write_text("GREETING = 'old'")
    return file


@pytest.fixture(scope="module")
def dev(project, library):
    with Dev(project, env={"PYTHONPATH": f"{ROOT}{os.pathsep}{library.parent}"}) as server:
        yield server.wait_until_ready()


@contextmanager
def then_logged(dev, text):
    count = dev.log.count(text)
    yield
    dev.wait_for_log(text, count=count + 1)


def answer(dev, graph_id="greeter"):
    try:
        return greeting(dev, graph_id)
    except (httpx.HTTPError, APIStatusError):
        return None


def test_a_broken_edit_shows_its_error_and_the_next_edit_is_served(dev, project):
    kept = dev.child("postgres"), dev.child("forkserver")
    with then_logged(dev, WAITING):
        (project / "words/greeting.py").write_text("raise ValueError('no words left')")
    assert "no words left" in dev.log
    with then_logged(dev, READY):
        (project / "words/greeting.py").write_text("GREETING = 'goodbye'")
    assert greeting(dev).startswith("goodbye ")
    assert (dev.child("postgres"), dev.child("forkserver")) == kept


def test_a_library_that_has_changed_is_loaded_again_at_the_next_edit(dev, project, library):
    library.write_text("GREETING = 'upgraded'")
    with then_logged(dev, READY):
        (project / "words/greeting.py").write_text("from sitecustomize import GREETING")
    assert greeting(dev).startswith("upgraded ")


def test_a_broken_config_is_explained_and_a_mended_one_is_served_with_its_new_env(dev, project):
    with then_logged(dev, WAITING):
        (project / "langgraph.json").write_text("{")
    assert "langgraph.json is not valid JSON" in dev.log
    with then_logged(dev, WAITING):
        (project / ".env").write_text("WHOM=moon\nLANGGRAPH_DEFAULT_RECURSION_LIMIT=77\n")
    with then_logged(dev, WAITING):
        (project / "words/greeting.py").write_text(GREET_WITH_THE_LIMIT)
    with then_logged(dev, READY):
        write_config(project, "greeter")
    assert greeting(dev) == "77 moon"


@pytest.mark.parametrize(
    "names", [["devapi", "worker"], ["forkserver"], ["postgres", "valkey-server"]]
)
def test_children_that_die_are_started_again(dev, names):
    with dev.client() as client:
        thread_id = client.threads.create()["thread_id"]
    doomed = {name: dev.child(name) for name in names}
    for child in doomed.values():
        child.kill()
    eventually(lambda: all(dev.child(name) not in (None, doomed[name]) for name in names))
    eventually(lambda: answer(dev), timeout=120)
    with dev.client() as client:
        assert client.threads.get(thread_id)["status"] == "idle"


def test_crons_fire(dev):
    with dev.client() as client:
        thread_id = client.threads.create()["thread_id"]
        cron = client.crons.create_for_thread(
            thread_id, "greeter", schedule="* * * * * *", input={"text": ""}
        )
        eventually(lambda: client.runs.list(thread_id))
        client.crons.delete(cron["cron_id"])


def test_other_commands_find_the_embedded_services(dev, project):
    code = "from assistants.models import Assistant; print(Assistant.objects.get().graph_id)"
    command = [*AGENTSERVER, "shell", "--no-imports", "-c", code]
    output = subprocess.check_output(command, cwd=project, env=clean_environ(), text=True)
    assert output == "greeter\n"


def test_a_second_server_on_the_same_data_is_refused(dev, project):
    with Dev(project) as second:
        assert second.wait() == 1
    assert f"{project.resolve()}/.agentserver is in use by process {dev.pid}" in second.log
    assert (project / ".agentserver/services.env").exists()


def test_a_taken_port_is_refused(dev):
    with Dev(greeter_project(), port=dev.port) as second:
        assert second.wait() == 1
    assert f"port {dev.port}: Address already in use" in second.log
