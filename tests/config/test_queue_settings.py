"""What start-up says of a `priority` or `limits` section that could not work."""

import pytest

from agentserver.project.env import ConfigError
from runs.queue import limits, priority

GRAPHS = {"graphs": {"agent": "./agent.py:graph"}}


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("priority = 3", "expected a langgraph_sdk.Priority, not int"),
        ("from langgraph_sdk import Priority\npriority = Priority()", "no @priority.assign"),
        ("", "defines no 'priority'"),
    ],
)
def test_a_priority_that_cannot_be_asked(use_project, source, problem):
    use_project(GRAPHS | {"priority": {"path": "./ranks.py:priority"}}, {"ranks.py": source})

    with pytest.raises(ConfigError, match=f"priority.path.*{problem}"):
        priority.handler.__wrapped__()


@pytest.mark.parametrize(
    ("section", "problem"),
    [
        ({"graphs": {"agnet": {"max_running": 1}}}, "limits.graphs: there is no graph 'agnet'"),
        ({"group": {"max_runing": 1}}, "limits.group.max_runing: there is no such setting"),
    ],
)
def test_a_misspelt_limit(use_project, section, problem):
    use_project(GRAPHS | {"limits": section})

    with pytest.raises(ConfigError, match=problem):
        limits.config.__wrapped__()
