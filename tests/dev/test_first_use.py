"""The example agent, as a newcomer meets it."""

import signal
import subprocess
import sys

from tests.dev.projects import example_project
from tests.harness import ROOT, clean_environ
from tests.harness.dev import Dev, descendants, is_alive

REFUND = {"messages": [{"role": "user", "content": "Refund order 42"}]}
APPROVE = {"resume": {"decisions": [{"type": "approve"}]}}


def stream_tokens(client, thread_id, **run):
    parts = client.runs.stream(thread_id, "agent", stream_mode="messages-tuple", **run)
    messages = [part.data[0] for part in parts if part.event == "messages"]
    return [each["content"] for each in messages if each["content"] and each["type"] != "tool"]


def run_example_client(url, answer):
    command = [sys.executable, ROOT / "examples/client.py", url]
    return subprocess.check_output(command, input=answer, env=clean_environ(), text=True)


def test_a_conversation_streams_waits_for_approval_and_outlives_a_restart():
    project = example_project()
    with Dev(project) as dev, dev.wait_until_ready().client() as client:
        assert f"{dev.url}/docs" in dev.log and f"{dev.url}/admin/" in dev.log
        thread_id = client.threads.create()["thread_id"]
        tokens = stream_tokens(client, thread_id, input=REFUND)
        assert tokens[:5] == ["I ", "am ", "a ", "scripted ", "model, "]
        assert client.threads.get(thread_id)["status"] == "interrupted"
        tokens = stream_tokens(client, thread_id, command=APPROVE)
        assert "".join(tokens) == "Done. Order 42 is refunded."
        conversation = client.threads.get_state(thread_id)["values"]["messages"]
        assert [each["type"] for each in conversation] == ["human", "ai", "tool", "ai"]

        family = descendants(dev)
        dev.send_signal(signal.SIGINT)
        assert dev.wait() == 0
        assert list(filter(is_alive, family)) == []
        assert "Traceback" not in dev.log

    with Dev(project, port=dev.port) as dev, dev.wait_until_ready().client() as client:
        assert client.threads.get_state(thread_id)["values"]["messages"] == conversation
        assert "Done. Order 42 is refunded." in run_example_client(dev.url, "y\n")
        assert "That was not done." in run_example_client(dev.url, "n\n")
