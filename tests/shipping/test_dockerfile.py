"""The files that `agentserver dockerfile` writes, and what it refuses."""

import json
import subprocess
import sys
import zipfile

import pathspec
import pytest
import yaml

from agentserver.project.env import ConfigError
from agentserver.shipping import command
from tests.harness import ROOT, clean_environ
from tests.shipping.projects import dockerfile, instructions, manifest, project, write

PRIVATE = [".env", ".env.production", "a/.env.local", "a/b/.venv/x", "web/node_modules/x/y.js"]
PRIVATE += ["a/.git/config", ".agentserver/postgres/x", "web/.npmrc", "prod.env"]
SCRIPT = {"graphs": {"agent": "./src/agent.ts:graph"}}


@pytest.fixture
def generate(monkeypatch):
    """Runs the command in this process, and returns the Dockerfile's instructions."""

    def run(folder, *flags):
        monkeypatch.setenv("AGENTSERVER_CONFIG", str(folder / "langgraph.json"))
        command.main(list(flags))
        return instructions(folder)

    return run


def left_in(ignore_file, names):
    # Docker takes every pattern from the top of the context, as Git does one with a slash.
    lines = ignore_file.read_text().splitlines()
    patterns = [line if "/" in line else f"/{line}" for line in lines if line[0] != "#"]
    return list(pathspec.GitIgnoreSpec.from_lines(patterns).match_files(names, negate=True))


def copies(lines):
    return [json.loads(line[line.index("[") :]) for line in lines if line.startswith("COPY --ch")]


def test_it_needs_no_database_imports_nothing_and_overwrites_only_when_asked(tmp_path):
    project(tmp_path, {"env": {"DJANGO_SETTINGS_MODULE": "agent"}}, {".gitignore": "mine"})
    (tmp_path / ".dockerignore").symlink_to(".gitignore")
    before = set(tmp_path.iterdir())
    refused = dockerfile(tmp_path)
    assert refused.returncode == 1 and "--force to replace .dockerignore" in refused.stderr
    assert set(tmp_path.iterdir()) == before and (tmp_path / ".dockerignore").read_text() == "mine"

    forced = dockerfile(tmp_path, "--force")
    assert (forced.returncode, forced.stderr) == (0, "")
    assert (tmp_path / ".gitignore").read_text() == "mine"
    again = dockerfile(tmp_path, "--compose")
    assert again.stdout.count("Unchanged") == 3 and "Wrote compose.yaml" in again.stdout


def test_the_wheel_has_all_that_a_built_one_has_and_can_pack_itself_again(tmp_path, generate):
    generate(first := project(tmp_path / "first"))
    (packed,) = first.glob("*.whl")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run([*pip, "wheel", *offline, "--wheel-dir", tmp_path, ROOT], check=True)
    built, ours = (zipfile.ZipFile(each).namelist() for each in (*tmp_path.glob("*.whl"), packed))
    assert {name for name in set(built) - set(ours) if ".dist-info" not in name} == set()

    site = tmp_path / "site"
    subprocess.run([*pip, "install", *offline, "--no-compile", "-t", site, packed], check=True)
    second, env = project(tmp_path / "second"), clean_environ() | {"PYTHONPATH": str(site)}
    subprocess.run([site / "bin/agentserver", "dockerfile"], cwd=second, env=env, check=True)
    assert (second / packed.name).read_bytes() == packed.read_bytes()


def test_the_keys_for_images_are_honoured(tmp_path, generate):
    own = "RUN apt-get update && apt-get install -y libmagic1"
    config = {"python_version": "3.13", "node_version": "24", "dockerfile_lines": [own]}
    config |= {"dependencies": ["tool @ git+https://example.com/tool"], "image_distro": "bookworm"}
    lines = generate(project(tmp_path, config | {"checkpointer": {"backend": "mongo"}}))
    assert [line for line in lines if line.startswith("FROM")] == [
        "FROM node:24-slim-bookworm AS node",
        "FROM python:3.13-slim-bookworm",
    ]
    (install,) = (line for line in lines if "agentserver[mongo] @ file:///app/" in line)
    assert lines.index(own) < lines.index(install) < lines.index("USER 10001")
    assert any("--no-install-recommends git" in line for line in lines)


def test_secrets_and_local_files_stay_out(tmp_path, generate):
    config = {"env": "#conf/live", "pip_config_file": "conf\\pip.conf"}
    files = {"#conf/live": "KEY=hush", "conf/pip.conf": "hush", "tools/py312/pyvenv.cfg": ""}
    lines = generate(project(tmp_path, config, files), "--compose")
    wanted = ["agent.py", "conf/prompt.txt", "environment.py", next(tmp_path.glob("*.whl")).name]
    assert left_in(tmp_path / ".dockerignore", [*PRIVATE, *files, *wanted]) == wanted
    assert left_in(ROOT / ".dockerignore", [*PRIVATE, *wanted]) == wanted
    assert any("--mount=type=secret,id=pip_config" in line for line in lines)

    compose = yaml.safe_load((tmp_path / "compose.yaml").read_text())
    assert compose["secrets"] == {"pip_config": {"file": "./conf/pip.conf"}}
    assert compose["services"]["worker"]["build"]["secrets"] == ["pip_config"]
    assert compose["services"]["worker"]["env_file"][0]["path"] == "./#conf/live"


def test_the_compose_file_runs_what_the_repositorys_own_does(tmp_path, generate):
    generate(project(tmp_path), "--compose")
    ours, written = (
        yaml.safe_load((folder / "compose.yaml").read_text().replace(" AGENTSERVER_", " "))
        for folder in (ROOT, tmp_path)
    )
    for service in [*ours["services"].values(), *written["services"].values()]:
        service.update(build="build" in service, env_file=None)
    assert written["services"] == ours["services"]


def test_what_is_outside_the_project_is_copied_and_nothing_else(tmp_path, generate):
    outside = ["libs/shared/x.py", "libs/linked/x.py", "libs/listed/x.py", "guard/auth.py"]
    write(tmp_path, dict.fromkeys([*outside, "unrelated/x.py"], ""))
    write(tmp_path, {"base.txt": "-e ../libs/listed[fast]  # ../unrelated"})
    sources = '[tool.uv.sources]\nlinked = {path = "../libs/linked"}'
    app = project(
        tmp_path / "my app",
        {"dependencies": [".", "..\\libs\\shared"], "auth": {"path": "../guard/auth.py:auth"}},
        {"pyproject.toml": manifest("app", "linked", more=sources)},
    )
    (app / "requirements.txt").write_text("-r ../base.txt\r\n", "utf-16")
    lines = generate(app, "--compose")
    names = ["base.txt", "guard", "libs/linked", "libs/listed", "libs/shared", "my app"]
    assert copies(lines) == [[name, f"/app/{name}"] for name in names]
    assert left_in(app / "Dockerfile.dockerignore", ["libs/shared/.env", *outside]) == outside
    build = yaml.safe_load((app / "compose.yaml").read_text())["services"]["api"]["build"]
    assert build == {"context": "..", "dockerfile": "my app/Dockerfile"}


def test_a_folder_that_is_a_package_keeps_its_name(tmp_path, generate):
    lines = generate(project(tmp_path / "shop", files={"__init__.py": ""}))
    assert copies(lines) == [[".", "/app/shop"]]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, "npm install"),
        ({"package-lock.json": {}}, "npm ci"),
        ({"pnpm-lock.yaml": "lockfileVersion: '6.0'"}, "pnpm@8 install --frozen-lockfile"),
        ({"yarn.lock": ""}, "yarn@1 install --frozen-lockfile"),
        ({"yarn.lock": "__metadata:"}, "@yarnpkg/cli-dist@4 yarn install --immutable"),
        (
            {
                "package.json": {"packageManager": "yarn@1.22.22+sha512.ab"},
                **dict.fromkeys(["yarn.lock", "pnpm-lock.yaml"], ""),
            },
            "yarn@1.22.22 install --frozen-lockfile",
        ),
    ],
)
def test_node_packages_come_from_their_lock(tmp_path, generate, files, expected):
    lines = generate(project(tmp_path, SCRIPT, {"src/agent.ts": "", "package.json": {}, **files}))
    assert any(line.startswith("RUN") and line.endswith(expected) for line in lines)


def test_a_workspace_is_installed_from_its_root_and_components_are_bundled(tmp_path, generate):
    write(tmp_path, {"package.json": {"workspaces": ["apps/*"]}, "package-lock.json": {}})
    config = {"graphs": {"agent": "./dist/agent.js"}, "ui": {"agent": "./ui.tsx"}}
    lines = generate(project(tmp_path / "apps/a", config, {"package.json": {}, "ui.tsx": ""}))
    assert copies(lines) == [[".", "/app"]]
    steps = "(cd ../.. && npm ci) && npm run build --if-present && npm install --global @langchain"
    assert any(steps in line for line in lines) and "RUN agentserver buildui" in lines


def test_what_has_no_effect_is_named(tmp_path, generate, capsys):
    config = {"base_image": "langchain/langgraph-server", "api_version": "0.4"}
    config |= {"image_distro": "wolfi", "keep_pkg_tools": False, "pip_config_file": "absent"}
    files = {"poetry.lock": "", "docker-compose.yml": ""}
    project(tmp_path, config | {"env": {"OPENAI_API_KEY": "hush"}}, files)
    generate(tmp_path, "--compose")
    said = capsys.readouterr().err
    assert [name for name in (*config, *files, "OPENAI_API_KEY") if name not in said] == []
    assert "hush" not in said


@pytest.mark.parametrize(
    ("config", "flags", "named"),
    [
        ({"python_version": "3.10"}, [], "python_version"),
        ({"node_version": "18"}, [], "node_version"),
        ({"dockerfile_lines": "RUN true"}, [], "dockerfile_lines"),
        ({"pip_installer": "uv", "pip_config_file": "pip.conf"}, [], "pip_config_file"),
        ({"source": {"kind": "uv"}}, [], "no uv.lock"),
        ({"dependencies": ["/usr"]}, [], "Make it relative"),
        ({"dependencies": ["six\nRUN true"]}, [], "neither a package nor a path"),
        ({"graphs": {"agent": "./absent.py:graph"}}, [], "graphs.agent"),
        (SCRIPT, [], "no package.json"),
        ({}, ["--extra", "otle"], "otle"),
        ({}, ["--server", "agentserver"], "--server"),
        ({}, ["--server", "git+https://me:hush@example.com/x"], "password"),
    ],
)
def test_what_cannot_work_is_refused_by_name(tmp_path, generate, config, flags, named):
    before = set(project(tmp_path, config).iterdir())
    with pytest.raises(ConfigError, match=named):
        generate(tmp_path, *flags)
    assert set(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    ("pyproject", "named"),
    [
        (manifest("a", "b", more="[tool.uv.sources]\nb = [{workspace = true}]"), "uv.lock"),
        ("[build-system]\n[tool.poetry]\npackage-mode = false", "requirements.txt"),
        ("[project", "not valid TOML"),
    ],
)
def test_a_manifest_that_cannot_be_installed_is_refused(tmp_path, generate, pyproject, named):
    with pytest.raises(ConfigError, match=named):
        generate(project(tmp_path, files={"pyproject.toml": pyproject}))


def test_a_named_server_takes_the_place_of_the_wheel(tmp_path, generate):
    lines = generate(project(tmp_path), "--server", url := "git+https://example.com/fork@v1")
    assert any(f"'agentserver @ {url}'" in line for line in lines)
    assert list(tmp_path.glob("*.whl")) == []
