"""The installed package serves from outside the checkout. Dependencies are borrowed, for speed."""

import os
import pwd
import shutil
import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path

import httpx
import pytest

from agentserver.embedded.programs import cache_dir
from tests.dev.projects import greeter_project, greeting, run_pytest
from tests.harness import ROOT, scratch_dir
from tests.harness.dev import Dev, descendants, is_alive
from tests.harness.session import clean_environ

OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir"]
NO_CHECKOUT = {"PYTHONPATH": ""}


def install(requirement, python=sys.executable):
    """Returns the `agentserver` program of a new environment."""
    home = scratch_dir()
    subprocess.run([python, "-m", "venv", "--without-pip", home], check=True)
    packages = next(home.glob("lib/python*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    pip = [home / "bin/python", "-I", "-m", "pip"]
    subprocess.run([*pip, "install", *OFFLINE, "--ignore-installed", requirement], check=True)
    home.chmod(0o755)
    return home / "bin/agentserver"


@cache
def build_wheel():
    directory = scratch_dir()
    pip = [sys.executable, "-m", "pip"]
    subprocess.run([*pip, "wheel", *OFFLINE, "--wheel-dir", directory, ROOT], check=True)
    return next(directory.glob("*.whl"))


def assert_serves_and_stops(dev):
    assert greeting(dev.wait_until_ready()) == "hello world"
    for path in ["/docs", "/admin/login/", "/static/admin/css/base.css"]:
        assert httpx.get(dev.url + path, timeout=60).status_code == 200, path
    family = descendants(dev)
    dev.terminate()
    assert dev.wait() == 0
    assert list(filter(is_alive, family)) == []


def python_for_a_normal_user():
    """This Python, or the system's of the same version if this one is in root's home."""
    if os.geteuid() != 0:
        return sys.executable
    system = shutil.which(f"python{sysconfig.get_python_version()}", path=os.defpath)
    for python in filter(None, [sys.executable, system]):
        needed = [Path(python).resolve(), Path(sysconfig.get_path("purelib")), scratch_dir()]
        if all(parent.stat().st_mode & 0o001 for path in needed for parent in path.parents):
            return python
    return pytest.skip("Python or its packages are in a directory that only root can enter")


def as_a_normal_user(project):
    """Under root, hands the project to another user and returns the options that run as them."""
    if os.geteuid() != 0:
        return {}
    user = pwd.getpwnam("daemon")
    os.chown(project, user.pw_uid, user.pw_gid)
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


def test_a_wheel_serves_for_a_normal_user():
    python = python_for_a_normal_user()
    project = greeter_project()
    identity = as_a_normal_user(project)
    env = NO_CHECKOUT | {"HOME": str(project), "AGENTSERVER_CACHE_DIR": str(cache_dir())}
    with Dev(project, program=[install(build_wheel(), python)], env=env, **identity) as dev:
        assert_serves_and_stops(dev)


def test_a_new_project_passes_its_test():
    program, project = install(build_wheel()), scratch_dir() / "my agent"
    subprocess.run([program, "new", project], env=clean_environ() | NO_CHECKOUT, check=True)
    assert {".env", ".gitignore"} < {path.name for path in project.iterdir()}
    output = run_pytest(project, python=program.with_name("python"), env=NO_CHECKOUT)
    assert output.splitlines()[-1].startswith("1 passed"), output


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a git checkout")
def test_an_install_from_git_serves():
    program = install(f"git+{ROOT.as_uri()}")
    with Dev(greeter_project(), program=[program], env=NO_CHECKOUT) as dev:
        assert_serves_and_stops(dev)
