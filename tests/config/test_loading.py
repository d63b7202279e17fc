import json
import os

import pytest

from agentserver import graphs, project
from agentserver.project import usercode
from agentserver.project.env import ConfigError
from tests.harness import Deployment

GRAPH = """
from langgraph.graph import START, StateGraph
{imports}

def make_graph():
    return StateGraph(dict).add_node("act", lambda _: dict(word=WORD)).add_edge(START, "act")

graph = make_graph()
"""
RELATIVE = GRAPH.format(imports="from .words import WORD")
ABSOLUTE = GRAPH.format(imports="from shop.words import WORD")
WORDS = "WORD = 'tea'"
ONE = {"graphs": {"g": "./g.py:graph"}}


def package(at, graph, init=True):
    return {f"{at}/graph.py": graph, f"{at}/words.py": WORDS} | (
        {f"{at}/__init__.py": ""} if init else {}
    )


@pytest.mark.parametrize(
    ("reference", "dependencies", "files"),
    [
        ("./shop/graph.py:graph", ["."], package("shop", RELATIVE)),
        ("shop.graph:graph", [], package("shop", RELATIVE)),
        ("shop/graph.py:graph", ["langchain"], package("shop", RELATIVE, init=False)),
        (" .\\shop\\graph.py:graph ", ["."], package("shop", ABSOLUTE)),
        ("./src/shop/graph.py:graph", ["."], package("src/shop", ABSOLUTE)),
        ("shop.graph:graph", ["."], package("src/shop", RELATIVE)),
        ("./shop/graph.py:graph", ["./shop"], package("shop", ABSOLUTE)),
        ("./libs/a-b/shop/graph.py:graph", ["./libs/a-b"], package("libs/a-b/shop", ABSOLUTE)),
        ("./my.agents/graph.py:graph", ["."], package("my.agents", RELATIVE, init=False)),
        ("./json/graph.py:graph", ["."], package("json", RELATIVE)),
    ],
)
def test_layouts(use_project, reference, dependencies, files):
    use_project({"graphs": {"g": reference}, "dependencies": dependencies}, files)
    assert graphs.load.__wrapped__()["g"].target.invoke({}) == {"word": "tea"}


def test_a_file_is_run_once_however_it_is_named(use_project):
    use_project(ONE, package("src/shop", RELATIVE))
    by_path = usercode.load("./src/shop/graph.py:graph", "test")
    assert by_path is usercode.load("shop.graph:graph", "test")


def test_api_and_worker_load_alike_from_another_directory(use_project, tmp_path):
    config = {"graphs": {"g": "./src/shop/graph.py:make_graph"}, "env": ".env"}
    files = package("src/shop", RELATIVE) | {
        "src/shop/words.py": "import os\nWORD = os.environ['SHOP_WORD']",
        ".env": "SHOP_WORD=coffee",
    }
    env = {"AGENTSERVER_CONFIG": use_project(config, files).path}
    with Deployment(tmp_path / "elsewhere.json", env=env) as deployment:
        for process in [deployment.start_api(wait=False), deployment.start_worker(wait=False)]:
            process.wait_until_ready()
        assert deployment.client().runs.wait(None, "g", input={}) == {"word": "coffee"}


@pytest.mark.parametrize(
    ("reference", "files", "message"),
    [
        ("./g.py", {}, "expected ./file.py:name"),
        ("./g.py:graph", {}, "there is no file .*g.py"),
        ("absent.module:graph", {}, "No module named 'absent'"),
        ("./g.ts:graph", {}, "there is no file .*g.ts"),
        ("./g.py:graph", {"g.py": ""}, "defines no 'graph'"),
        ("./g.py:graph", {"g.py": "\nimport absent"}, "(?s)named 'absent'.*g.py\", line 2"),
        ("./g.py:graph", {"g.py": "def broken(:"}, "SyntaxError"),
        ("./g.py:graph", {"g.py": "raise SystemExit(3)"}, "SystemExit: 3"),
        ("./g.py:graph", {"g.py": "graph = 3"}, "expected a graph or a graph factory, not int"),
        ("./g.py:graph", {"g.py": "def graph(a, b): ..."}, "a factory takes .* not 'b'"),
    ],
)
def test_a_graph_that_cannot_load_is_named_with_the_cause(use_project, reference, files, message):
    use_project({"graphs": {"mine": reference}}, files)
    with pytest.raises(ConfigError, match=message) as raised:
        graphs.load.__wrapped__()
    assert "graph 'mine'" in str(raised.value)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("", "not valid JSON.*The file is empty"),
        ('{"graphs": {},}', "not valid JSON.*line 1 column 15.*no comma after the last item"),
        ('{\n  // Ours\n  "graphs": {}}', "line 2 column 3.*no comments"),
        ("[]", "the top level must be an object"),
        ("[" * 100_000, "not valid JSON"),
        ('{"auth": {"path": "a.py:a"}, "auth": {}}', "'auth' is given twice"),
        ({}, "graphs: Field required"),
        ({"graphs": {"g": 3}}, 'graphs.g: expected "./file.py:name"'),
        ({"graphs": {"g": {"path": "g.py:g", "description": "\0"}}}, "description: it holds a NUL"),
        ({**ONE, "env": ["A=1"]}, "env: expected the path of a .env file, or an object"),
        ({**ONE, "env": "."}, "cannot be read"),
        ({**ONE, "dependencies": ["./absent"]}, "dependencies: there is no directory"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_broken_config_is_explained(use_project, config, message):
    with pytest.raises(ConfigError, match=message):
        use_project(config)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_config_as_editors_save_it(use_project, encoding):
    text = json.dumps({"graphs": {"café": "./g.py:graph"}}, ensure_ascii=False, indent=2)
    assert list(use_project(text.replace("\n", "\r\n").encode(encoding)).graphs) == ["café"]


def test_env_as_an_object_yields_to_the_real_environment(use_project, monkeypatch):
    use_project({**ONE, "env": {"A": "file", "B": True, "C": 3, "D": None}})
    monkeypatch.setattr(os, "environ", {"A": "real"})
    project.apply_env()
    assert os.environ == {"A": "real", "B": "true", "C": "3"}


def test_env_as_a_file(use_project):
    text = '\ufeffA=1\r\n# note\r\n\r\nexport B = "é x" # note\r\nC=${A}=2\r\nD=\r\n'
    read = use_project({**ONE, "env": "./conf/.env"}, {"conf/.env": text})
    assert read.env == {"A": "1", "B": "é x", "C": "1=2", "D": ""}
    assert use_project({**ONE, "env": "absent.env"}).env == {}


@pytest.mark.parametrize(
    ("line", "warning"),
    [
        ("=====", "line 2"),
        ("Keys for hunter2", "line 2"),
        ("KEY: hunter2", "line 2"),
        ('KEY="hunter2', "line 2"),
        ("hunter2", "a line with no ="),
    ],
)
def test_a_skipped_env_line_is_a_warning_without_its_text(use_project, line, warning):
    read = use_project({**ONE, "env": ".env"}, {".env": f"A=1\n{line}\nB=2\n"})
    assert read.env == {"A": "1", "B": "2"}
    (said,) = read.env_warnings
    assert str(read.env_file) in said and warning in said and "hunter2" not in said


def test_an_env_file_that_is_not_utf_8_is_explained(use_project):
    with pytest.raises(ConfigError, match="cannot be read as UTF-8"):
        use_project({**ONE, "env": ".env"}, {".env": "KEY=hunter2".encode("utf-16")})
