"""`agentserver dev` beside a TypeScript project, and what start-up says when it cannot load one."""

import json
import os
import shutil
import subprocess
import sys

import httpx
import pytest

from agentserver.project import javascript, read_project
from agentserver.project.env import ConfigError
from tests.dev.test_installed import NO_CHECKOUT, build_wheel, install
from tests.harness import ROOT, scratch_dir
from tests.harness.dev import Dev, descendants, is_alive
from tests.harness.session import clean_environ

_LOAD_EACH = """
from agentserver import startup
startup.set_up()
from agentserver import graphs, project
graphs.load_only([])
for graph_id in project.current().graphs:
    try:
        graphs.load()[graph_id]
    except Exception as error:
        print(error)
"""


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content if isinstance(content, str) else json.dumps(content))


def test_the_installed_wheel_serves_the_example_in_a_monorepo_and_reloads(packages):
    root = scratch_dir()
    project = shutil.copytree(
        ROOT / "examples/typescript", root / "apps/agent", ignore=lambda *_: ["node_modules"]
    )
    (root / "node_modules").symlink_to(packages)
    manifest = {"name": "words", "type": "module", "exports": "./index.ts"}
    write(root / "packages/words", {"package.json": manifest, "index.ts": "export default 'one';"})
    (project / "node_modules").mkdir()
    (project / "node_modules/words").symlink_to(root / "packages/words")
    with (project / "src/app.ts").open("a") as app:
        app.write('import word from "words";\napp.get("/word", (c) => c.text(word));\n')

    with Dev(project, program=[install(build_wheel())], env=NO_CHECKOUT) as dev:
        client = dev.wait_until_ready().client()
        thread_id = client.threads.create()["thread_id"]
        question = {"messages": [{"role": "user", "content": "Please refund order 42."}]}
        parts = client.runs.stream(thread_id, "agent", input=question, stream_mode="messages-tuple")
        text = "".join(part.data[0]["content"] for part in parts if part.event == "messages")
        assert text == "I will ask for approval of order 42."
        assert httpx.get(f"{dev.url}/word").text == "one"
        family = descendants(dev)

        write(root, {"packages/words/index.ts": "export default 'two';"})

        dev.wait_until_ready(count=2)
        assert httpx.get(f"{dev.url}/word").text == "two"
        result = client.runs.wait(thread_id, "agent", command={"resume": "yes"})
        assert result["messages"][-1]["content"] == "Order 42 is refunded."
        family += descendants(dev)
    assert list(filter(is_alive, family)) == []


def test_a_graph_that_cannot_load_is_named_with_the_cause_or_the_cure(tmp_path, packages):
    (tmp_path / "node_modules").mkdir()
    (tmp_path / "node_modules/tsx").symlink_to(packages / "tsx")
    old = "old/node_modules/@langchain/langgraph"
    factory, here = "export default () => 1;", tmp_path
    cases = {
        "listed.ts": ('import "left-pad/x";', f"is not installed. Run `pnpm install` in {here}."),
        "unlisted.ts": ('import "@a/b";', f"is not installed. Run `pnpm add @a/b` in {here}."),
        "bare.ts": (factory, "Run `pnpm add @langchain/langgraph` in"),
        "old/graph.ts": (factory, "has 0.1.9. Run `pnpm add @langchain/langgraph@1`"),
        "empty.ts": ("export const other = 1;", "empty.ts has no default export"),
        "number.ts": ("export default 3;", "expected a graph or a graph factory, not Number"),
        "throws.ts": ("type T = 1;\n\nthrow Error('no');", f"no\n  at {here}/throws.ts:3"),
        "syntax.ts": ("\nconst = ;", "syntax.ts:2:6"),
    }
    write(tmp_path, {name: source for name, (source, _) in cases.items()})
    write(tmp_path / old, {"package.json": {"version": "0.1.9"}, "index.js": ""})
    manifest = {"type": "module", "dependencies": {"left-pad": "1"}}
    config = {"graphs": {name: f"./{name}" for name in cases}}
    write(tmp_path, {"tsconfig.json": {"extends": "@absent/base/tsconfig.json"}})
    write(tmp_path, {"package.json": manifest, "pnpm-lock.yaml": "", "langgraph.json": config})

    said = subprocess.check_output(
        [sys.executable, "-c", _LOAD_EACH], cwd=tmp_path, env=clean_environ(), text=True
    )

    messages = said.split(f"{tmp_path}/langgraph.json: graph ")[1:]
    for (name, (_, expected)), message in zip(cases.items(), messages, strict=True):
        assert message.startswith(repr(name)) and expected in message, message


def test_a_missing_or_old_node_gets_the_command_that_installs_one(tmp_path, monkeypatch):
    write(tmp_path, {"langgraph.json": {"node_version": "24", "graphs": {"a": "./a.ts"}}})
    project = read_project(tmp_path / "langgraph.json")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigError, match="`node` is not on PATH.*`nvm install 24`"):
        javascript.node(project)

    write(tmp_path, {"node": "#!/bin/sh\necho v18.19.0"})
    os.chmod(tmp_path / "node", 0o755)
    with pytest.raises(ConfigError, match="is Node.js v18.19.0, and 20.6 or newer is needed"):
        javascript.node(project)
