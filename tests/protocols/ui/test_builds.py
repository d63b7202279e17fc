"""When bundles are built, with a stand-in for the bundler. The real one runs in tests/browser."""

import json
import sys
from types import SimpleNamespace

import pytest
from django.core.management import call_command

from agentserver import project
from agentserver.embedded.watcher import Watcher
from agentserver.project.env import ConfigError
from agentserver.protocols.ui import builds
from agentserver.protocols.ui.sources import Sources
from tests.harness import eventually

BUNDLER = f"""#!{sys.executable}
import json, os, pathlib, sys
print(os.environ["LANGGRAPH_UI_CONFIG"], file=open("calls", "a"))
for key, entry in json.loads(os.environ["LANGGRAPH_UI"]).items():
    folder = pathlib.Path(sys.argv[-1], "public", key)
    folder.mkdir(parents=True)
    (folder / "entrypoint.js").write_text(open(entry).read())
"""


@pytest.fixture
def app(tmp_path, monkeypatch):
    def write(name, text=""):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
        return path

    def read(**keys):
        config = {"graphs": {"agent": "a.py:graph"}, "ui": {"agent": "ui/index.tsx"}} | keys
        return project.read_project(write("langgraph.json", json.dumps(config)))

    write("ui/index.tsx", "first")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    return SimpleNamespace(
        write=write,
        read=read,
        node=write("bin/node"),
        bundler=write("node_modules/.bin/langgraphjs-ui", BUNDLER),
        start=lambda **keys: builds.load_or_build(Sources.of(read(**keys))),
        calls=lambda: (tmp_path / "calls").read_text().splitlines(),
    )


def test_a_restart_builds_only_after_a_change_to_the_sources(app):
    assert app.start() == {"agent": {"entrypoint.js": "first"}}
    for unrelated in ["a.py", "node_modules/x/index.js", "dist/page.js"]:
        app.write(unrelated)
    assert app.start() == {"agent": {"entrypoint.js": "first"}}
    assert len(app.calls()) == 1
    app.write("ui/index.tsx", "later")
    assert app.start() == {"agent": {"entrypoint.js": "later"}}
    for count, name in enumerate(["lib/imported.ts", "package-lock.json", "yarn.lock"], 3):
        app.write(name)
        app.start()
        assert len(app.calls()) == count


def test_shared_modules_reach_the_bundler(app):
    app.start(ui_config={"shared": ["nuqs"]})
    assert app.calls() == ['{"shared": ["nuqs"]}']


@pytest.mark.parametrize(("missing", "advice"), [("node", "Node.js"), ("bundler", "npm install")])
def test_without_the_tools_the_server_starts_and_says_so(app, caplog, missing, advice):
    getattr(app, missing).unlink()
    assert app.start() == {}
    assert "ui.agent is not served" in caplog.text
    assert advice in caplog.text


def test_a_build_made_ahead_needs_no_node(app, monkeypatch, caplog):
    monkeypatch.setattr(project, "current", app.read)
    call_command("buildui")
    app.node.unlink()
    assert app.start() == {"agent": {"entrypoint.js": "first"}}
    assert "ui.agent" not in caplog.text
    app.write("ui/index.tsx", "later")
    assert app.start() == {"agent": {"entrypoint.js": "first"}}
    assert "a build of other sources" in caplog.text


def test_a_damaged_build_is_made_again(app):
    app.write(".agentserver-ui/ui.build", "{")
    assert app.start() == {"agent": {"entrypoint.js": "first"}}


def test_a_build_that_cannot_be_saved_is_served(app, monkeypatch, caplog):
    monkeypatch.setenv("AGENTSERVER_UI_DIR", str(app.write("a-file") / "below"))
    assert app.start() == {"agent": {"entrypoint.js": "first"}}
    assert "cannot be saved" in caplog.text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"ui": ["ui/index.tsx"]}, "ui: must be an object"),
        ({"ui": {"agent": 1}}, "ui.agent: must be the path"),
        ({"ui": {"agent": "../index.tsx"}}, "must be inside"),
        ({"ui": {"agent": "gone.tsx"}}, "ui.agent: there is no file"),
        ({"ui": {"../up": "ui/index.tsx"}}, "one segment"),
        ({"ui_config": {"shared": "nuqs"}}, "ui_config.shared"),
    ],
)
def test_a_wrong_config_is_named(app, keys, message):
    with pytest.raises(ConfigError, match=message):
        app.start(**keys)


def test_the_dev_server_reloads_for_a_component(app):
    watcher = Watcher(app.read())

    def edited():
        app.write("frontend.tsx")
        app.write("ui/card.css")
        return watcher.changed

    try:
        eventually(edited)
    finally:
        watcher.close()
    assert watcher.changed.name == "card.css"
