"""CopilotKit's `@ag-ui/langgraph`, which sends the messages again when it answers an interrupt."""

import json
from pathlib import Path

import pytest

from tests.harness import npm
from tests.providers.mock import MockProvider
from tests.providers.support import AGENTS, agents_served, kinds

CLIENT = Path(__file__).parent / "ag_ui"


@pytest.fixture(scope="module")
def url():
    npm.installed_packages(CLIENT)
    with MockProvider() as provider, agents_served(provider) as deployment:
        yield deployment.url


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("way", ["command", "entries"])
def test_an_answer_resumes_the_run_and_no_message_is_doubled(client, url, thread_id, agent, way):
    printed = npm.run(CLIENT, "node", "converse.js", url, agent, thread_id, way, timeout=90)

    asked, answered, ended = json.loads(printed)
    assert (asked["questions"], answered["questions"]) == (["May I look?"], [])
    assert (answered["text"], ended["text"]) == ("Forecast: fog", "You said: bye")
    stored = client.threads.get_state(thread_id)["values"]
    assert kinds(stored) == ["human", "ai", "tool", "ai", "human", "ai"]
    shown = [each["id"] for each in ended["messages"] if each["role"] != "reasoning"]
    assert shown == [each["id"] for each in stored["messages"]]
    runs = client.runs.list(thread_id)
    assert [run["status"] for run in runs] == ["success"] * 3
    assert runs[1]["kwargs"]["command"]["resume"] == "fog"
