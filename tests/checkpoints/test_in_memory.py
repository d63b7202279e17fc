"""A project whose `checkpointer.path` gives a saver that only one process could read."""

from tests.checkpoints.projects import config_with, custom
from tests.harness import Deployment


def test_the_api_reads_what_a_worker_wrote():
    with Deployment(config_with(checkpointer=custom("in_memory"))) as deployment:
        deployment.start_worker(wait=False)
        api, client = deployment.start_api(), deployment.client()
        thread_id = client.threads.create()["thread_id"]
        question = {"messages": [{"role": "user", "content": "hi"}]}
        answer = client.runs.wait(thread_id, "echo", input=question)
        assert len(answer["messages"]) == 2
        assert client.threads.get_state(thread_id)["values"] == answer
        assert "InMemorySaver, so the built-in one is used" in api.log


def test_a_subclass_is_kept_with_a_warning():
    with Deployment(config_with(checkpointer=custom("forgetful"))) as deployment:
        assert "will see only their own checkpoints" in deployment.start_api().log
