from importlib.util import find_spec

from agentserver.embedded import libraries
from agentserver.project.config import read_project
from tests.dev.projects import greeter_project


def test_only_known_libraries_that_the_project_imports_are_loaded_before_the_fork():
    project = greeter_project()
    (project / "words/more.py").write_text(
        "import grpc\nimport fastapi\nfrom langchain_core.tools import tool\n"
        "MODEL = 'openai:gpt-4.1'\ndef later():\n    import anthropic\n"
    )
    (project / "fastapi.py").write_text("# The project's own.")
    (project / "tests").mkdir()
    (project / "tests/test_it.py").write_text("import openai")
    used = libraries.used_by(read_project(project / "langgraph.json"))
    assert [name for name in used if name != "langchain_openai"] == [
        "langchain_core.tools",
        "langgraph.graph",
    ]
    assert ("langchain_openai" in used) == bool(find_spec("langchain_openai"))
