import re
import shlex
import subprocess

import httpx
import pytest

from tests.dev.projects import GREET_WITH_THE_LIMIT, greeter_project, greeting
from tests.harness import Deployment, eventually, scratch_dir
from tests.harness.dev import Dev, descendants, is_alive
from tests.harness.session import clean_environ


@pytest.fixture
def given():
    with Deployment() as services:
        yield services


def test_given_services_are_used_and_no_process_survives_kill_9(given):
    project = greeter_project()
    with (project / ".env").open("a") as env_file:
        env_file.write(f"DATABASE_URI={given.database_uri}\n")
    flags = ["--config", project / "langgraph.json", "--data-dir", "data", "--no-reload"]
    env = {"REDIS_URI": given.redis_uri, "LOG_LEVEL": "ERROR"}
    with Dev(scratch_dir(), *flags, env=env) as dev:
        assert greeting(dev.wait_until_ready()) == "hello world"
        assert given.sql("SELECT graph_id FROM assistants_assistant") == [("greeter",)]
        assert given.redis.keys()
        [(database,)] = given.sql("SELECT current_database()")
        assert f"Migrating the database {database} on /" in dev.log
        assert dev.child("postgres") is None and dev.child("valkey-server") is None
        assert not (project / ".agentserver").exists()
        family = descendants(dev)
        dev.kill()
    eventually(lambda: not any(map(is_alive, family)))


def test_the_printed_links_and_the_apps_own_url_have_the_mount_prefix(given):
    env = {"DATABASE_URI": given.database_uri, "REDIS_URI": given.redis_uri, "MOUNT_PREFIX": "/v1"}
    project = greeter_project()
    (project / "words/greeting.py").write_text(
        "import os\nprint('I am at', GREETING := os.environ['LANGGRAPH_API_URL'], flush=True)"
    )
    with Dev(project, "--no-reload", "--no-fork", env=env) as dev:
        dev.wait_for_log(f"{dev.url}/v1/admin/")
        dev.wait_for_log(f"I am at {dev.url}/v1")
        assert httpx.get(f"{dev.url}/v1/docs").status_code == 200
        assert dev.child("forkserver") is None


def test_a_variable_that_settings_set_is_seen_by_a_library_that_reads_it_on_import(given):
    project = greeter_project()
    (project / "mine.py").write_text(
        "import os\nfrom agentserver.settings import *\n"
        "os.environ['LANGGRAPH_DEFAULT_RECURSION_LIMIT'] = '77'"
    )
    (project / "words/greeting.py").write_text(GREET_WITH_THE_LIMIT)
    env = {"DATABASE_URI": given.database_uri, "REDIS_URI": given.redis_uri}
    with Dev(project, "--settings", "mine", env=env) as dev:
        assert greeting(dev.wait_until_ready()) == "77 world"


def test_a_broken_graph_ends_the_first_start(given):
    project = greeter_project()
    (project / "graph.py").write_text("import a_missing_module")
    with Dev(project, env={"DATABASE_URI": given.database_uri}) as dev:
        assert dev.wait(180) == 1
    assert "a_missing_module" in dev.log and "graph.py" in dev.log and "greeter" in dev.log


def test_an_unreachable_database_is_explained():
    uri = f"postgresql:///nothing?host={scratch_dir()}"
    with Dev(greeter_project(), env={"DATABASE_URI": uri}) as dev:
        assert dev.wait(180) == 1
    assert "DATABASE_URI" in dev.log and "Traceback" not in dev.log


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--config", "absent.json"], "absent.json: No such file"),
        (["--port", "70000"], "invalid port value"),
        (["--data-dir", "graph.py"], "graph.py"),
    ],
)
def test_bad_flags_are_explained(flags, cause):
    with Dev(greeter_project(), *flags) as dev:
        assert dev.wait() != 0
    assert cause in dev.log and "Traceback" not in dev.log


def test_the_printed_command_finds_another_data_directory():
    project, elsewhere = greeter_project(), scratch_dir()
    flags = ["--config", project / "langgraph.json", "--data-dir", "my data", "--no-reload"]
    with Dev(elsewhere, *flags) as dev:
        dev.wait_for_log("shown only once")
    with Dev(elsewhere, *flags) as dev:
        dev.wait_for_log("changepassword")
        printed = shlex.split(re.search(r"\S+ -m agentserver changepassword.*", dev.log)[0])
        changed = subprocess.run(
            printed,
            input="a new password\n" * 2,
            env=clean_environ(),
            capture_output=True,
            text=True,
            start_new_session=True,  # With no terminal, it reads the password from its input.
        )
    assert "Password changed successfully" in changed.stdout, changed.stderr
