from contextlib import closing

import pytest

from agentserver.embedded.watcher import Watcher
from agentserver.project.config import read_project
from tests.dev.projects import greeter_project
from tests.harness import eventually

IGNORED = [".git/x.py", "env/pyvenv.cfg", "env/x.py", "node_modules/x.py", "notes.txt", ".#a.py"]


def touch(file):
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("a") as opened:
        opened.write("\n")


@pytest.mark.parametrize("name", ["words/greeting.py", "langgraph.json", ".env", "new/deep/a.py"])
def test_only_code_config_and_env_count_as_edits(name):
    project = greeter_project().resolve()
    for ignored in IGNORED:
        touch(project / ignored)

    def edit():
        for each in [*IGNORED, name]:
            touch(project / each)
        return watcher.changed

    with closing(Watcher(read_project(project / "langgraph.json"))) as watcher:
        assert eventually(edit) == project / name
