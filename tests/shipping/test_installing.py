"""The Dockerfile's own install step, run in an empty environment on a few made-up packages."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

import pip
import pytest
import uv

from agentserver.shipping import command, python, wheel
from tests.harness import ROOT
from tests.shipping.projects import instructions, manifest, project, write

# Left to itself, an installer would give the server the newest LangGraph and move `helper` too.
INDEX = {
    ("agentserver", "9"): [],  # A stranger's.
    ("langgraph", "1.0"): [],
    ("langgraph", "1.1"): [],
    ("helper", "1"): [],
    ("helper", "2"): [],
    ("named", "1"): [],
    ("web", "1"): [],
    ("web", "2"): ["langgraph>=1.1"],
    ("web", "3"): ["helper>=2"],
}
BACKEND = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'


def make_wheel(folder, name, version, requires=(), files=None):
    folder.mkdir(exist_ok=True)
    info, path = f"{name}-{version}.dist-info", folder / f"{name}-{version}-py3-none-any.whl"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    files = (files or {}) | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in files.items():
            entry = zipfile.ZipInfo(member)
            entry.external_attr = 0o100755 << 16
            archive.writestr(entry, text)
    return path


def make_package(folder, name, *requires):
    """A package whose backend hands over a wheel that is already there."""
    built = make_wheel(write(folder, {"pyproject.toml": ""}), name, "1", requires).name
    backend = "import shutil\ndef build_editable(to, *_, **__):\n"
    backend += (
        f"    shutil.copy({built!r}, to)\n    return {built!r}\nbuild_wheel = build_editable\n"
    )
    write(
        folder, {"pyproject.toml": manifest(name, *requires, more=BACKEND), "backend.py": backend}
    )


class Builder:
    """Stands in for an image: a Python with only pip, and an index in a folder."""

    def __init__(self, top):
        self.top, self.home, index = top, top / "python", top / "index"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.home], check=True)
        self.site = next(self.home.glob("lib/*/site-packages"))
        (self.site / "pip").symlink_to(Path(pip.__file__).parent)
        for (name, version), requires in INDEX.items():
            make_wheel(index, name, version, requires)
        launcher = f'#!/bin/sh\nexec {uv.find_uv_bin()} "$@"\n'
        make_wheel(index, "uv", "99", files={"uv-99.data/scripts/uv": launcher})
        write(top, {"pip.conf": f"[global]\nno-index = true\nfind-links = {index}"})
        write(top, {"uv.toml": f'no-index = true\nfind-links = ["{index}"]'})
        self.env = {
            "PATH": f"{self.home}/bin:{os.defpath}",
            "HOME": str(top),
            "UV_CONFIG_FILE": str(top / "uv.toml"),
            "PIP_CONFIG_FILE": str(top / "pip.conf"),
        }

    def install(self, app):
        (step,) = (line for line in instructions(app) if python.SCRATCH in line)
        (workdir,) = (line.split('"')[1] for line in instructions(app) if "WORKDIR" in line)
        step = re.sub(r"^RUN( --mount=\S+)*", "", step)
        for inside, here in {
            python.SCRATCH: self.top / "scratch",
            "/run/secrets/pip_config": self.top / "pip.conf",
            f"file://{workdir}/": f"{app.as_uri()}/",
        }.items():
            step = step.replace(inside, str(here))
        subprocess.run(step, shell=True, cwd=app, env=self.env, check=True)
        return {each.name: each.version for each in metadata.distributions(path=[str(self.site)])}


@pytest.fixture
def builder(tmp_path, monkeypatch):
    server = make_wheel(tmp_path / "ours", "agentserver", "1", ["langgraph", "web"])
    monkeypatch.setattr(wheel, "pack", lambda: (server.name, server.read_bytes()))
    monkeypatch.setenv("AGENTSERVER_CONFIG", str(tmp_path / "app/langgraph.json"))
    return Builder(tmp_path)


INSTALLERS = pytest.mark.parametrize("config", [{}, {"pip_config_file": "pip.conf"}], ids=str)
FITTED = {"agentserver": "1", "langgraph": "1.0", "helper": "1", "web": "1"}


@INSTALLERS
def test_every_kind_of_dependency_is_installed_and_the_server_fits_them(builder, config):
    make_package(builder.top / "a lib", "shared", "helper<2")
    sources = '[tool.uv.sources]\nshared = {path = "../a lib"}\nagentserver = {path = "/absent"}'
    files = {"pyproject.toml": manifest("app", "agentserver", "shared", more=sources)}
    files["tools/requirements.txt"] = "langgraph<1.1"
    make_package(builder.top / "app/own", "own")
    dependencies = {"dependencies": [".", "./tools", "own", "named>=1"]}
    app = project(builder.top / "app", config | dependencies, files)
    command.main([])
    assert builder.install(app) == FITTED | {"shared": "1", "own": "1", "named": "1"}


@INSTALLERS
def test_a_workspaces_lock_decides_every_version(builder, config):
    top = builder.top
    make_package(top / "lib", "shared", "helper")
    workspace = '[tool.uv.workspace]\nmembers = ["app", "lib"]\n'
    write(top, {"pyproject.toml": f"{workspace}[tool.uv.sources]\nshared = {{workspace = true}}"})
    listed = manifest("app", "langgraph", "shared", more='[dependency-groups]\ndev = ["named"]')
    app = project(top / "app", config, {"pyproject.toml": listed})
    oldest = ["--upgrade-package", "langgraph==1.0", "--upgrade-package", "helper==1"]
    subprocess.run([uv.find_uv_bin(), "lock", *oldest], cwd=top, env=builder.env, check=True)
    command.main([])
    assert builder.install(app) == FITTED | {"shared": "1"}


def test_requirements_with_hashes_are_checked_and_kept(builder, capfd):
    digest = hashlib.sha256(next(builder.top.glob("index/helper-1-*")).read_bytes()).hexdigest()
    app = project(builder.top / "app", files={"requirements.txt": "-r all.txt"})
    write(app, {"all.txt": f"helper==1 \\\n    --hash=sha256:{digest[::-1]}"})
    command.main([])
    with pytest.raises(subprocess.CalledProcessError):
        builder.install(app)
    assert "Hash mismatch" in capfd.readouterr().err
    shutil.rmtree(builder.top / "scratch")
    write(app, {"all.txt": f"helper==1 \\\n    --hash=sha256:{digest}"})
    assert builder.install(app) == FITTED | {"langgraph": "1.1", "web": "2"}


def test_the_repositorys_dockerfile_installs_dependencies_too(builder):
    app = project(builder.top / "app", {"dependencies": ["named"]}, {"requirements.txt": "helper"})
    assert "RUN python -P -m agentserver.shipping" in instructions(ROOT)
    installing = [sys.executable, "-P", "-m", "agentserver.shipping"]
    subprocess.run(installing, cwd=app, env=builder.env | {"PYTHONPATH": str(ROOT)}, check=True)
    assert {each.name for each in builder.site.glob("*-info")} == {
        "named-1.dist-info",
        "helper-2.dist-info",
    }
