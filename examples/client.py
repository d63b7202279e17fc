"""Asks the example agent for a refund, streams its answer, and lets you approve the tool call.

Usage: python examples/client.py [URL]
"""

import sys
from typing import Any

from langgraph_sdk import get_sync_client

client = get_sync_client(url=sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:2024")
thread_id = client.threads.create()["thread_id"]


def stream(**run: Any) -> None:
    for part in client.runs.stream(thread_id, "agent", stream_mode="messages-tuple", **run):
        if part.event == "error":
            sys.exit(f"The run failed: {part.data}")
        if part.event == "messages" and part.data[0]["type"] != "tool":
            print(text_of(part.data[0]["content"]), end="", flush=True)
    print()


def text_of(content: str | list[dict[str, Any]]) -> str:
    return content if isinstance(content, str) else "".join(b.get("text", "") for b in content)


def decide(action: dict[str, Any]) -> dict[str, str]:
    answer = input(f"Allow {action['name']}({action['args']})? [y/N] ")
    return {"type": "approve" if answer.lower().startswith("y") else "reject"}


stream(input={"messages": [{"role": "user", "content": "Please refund order 42."}]})
while interrupts := client.threads.get_state(thread_id)["interrupts"]:
    decisions = [decide(action) for action in interrupts[0]["value"]["action_requests"]]
    stream(command={"resume": {"decisions": decisions}})
print(f"The conversation is kept in thread {thread_id}")
