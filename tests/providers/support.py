from contextlib import contextmanager
from pathlib import Path

from tests.harness import Deployment

AGENTS = ["openai_chat", "openai_responses", "anthropic"]


@contextmanager
def agents_served(provider):
    config = Path(__file__).parent / "app/langgraph.json"
    env = {"MOCK_PROVIDER_URL": provider.url, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
    with Deployment(config, env=env) as started:
        started.api, started.worker = started.start_api(wait=False), started.start_worker()
        started.api.wait_until_ready()
        yield started


def said(content):
    return {"messages": [{"role": "user", "content": content}]}


def text_of(message):
    content = message["content"]
    return content if isinstance(content, str) else "".join(b.get("text", "") for b in content)


def answer(values):
    return text_of(values["messages"][-1])


def kinds(values):
    return [message["type"] for message in values["messages"]]
