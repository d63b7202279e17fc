"""Tests as a project's authors would write them, for test_plugin.py to run."""

import httpx
import pytest


@pytest.fixture(scope="session")
def agentserver_env():
    return {"MOOD": "merry"}


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.mark.parametrize("again", range(3))
def test_each_begins_with_what_start_up_made(agentserver, again):
    ann = agentserver.client("ann")
    assert [item["key"] for item in ann.store.search_items(["notes"])["items"]] == ["seed"]
    assert (ann.threads.count(), ann.crons.count(), ann.assistants.count()) == (0, 0, 0)
    thread_id = ann.threads.create(thread_id="00000000-0000-4000-8000-000000000001")["thread_id"]
    assert ann.runs.wait(thread_id, "notes", input={})["cached"] is None
    assert len(ann.threads.get_history(thread_id)) == 3

    ann.store.delete_item(["notes"], "seed")
    ann.assistants.create("notes")
    ann.crons.create("notes", schedule="* * * * *", input={})
    ann.runs.create(thread_id, "notes", input={}, after_seconds=600)
    running = ann.runs.stream(None, "notes", input={"forever": True}, on_disconnect="continue")
    assert next(part for part in running if part.event == "values")
    running.close()


@pytest.mark.anyio
async def test_users_are_under_the_projects_handlers(agentserver, agentserver_async_client):
    zoe = agentserver.async_client({"identity": "zoë", "team": "tea"})
    thread_id = (await zoe.threads.create())["thread_id"]
    values = await zoe.runs.wait(thread_id, "notes", input={})
    assert (values["team"], values["mood"]) == ("tea", "merry")
    for other, status in [(agentserver.async_client("bob"), 404), (agentserver_async_client, 401)]:
        with pytest.raises(httpx.HTTPStatusError) as refusal:
            await other.threads.get(thread_id)
        assert refusal.value.response.status_code == status


def test_custom_routes_see_the_user_and_nothing_of_the_plugin(agentserver):
    seen = agentserver.http("ann").get("/who").json()
    assert seen["identity"] == "ann"
    assert not [name for name in seen["headers"] if "test" in name]
    signed_in = agentserver.http(headers={"authorization": "Bearer right"})
    assert signed_in.get("/who").json()["identity"] == "signed-in"


def test_only_the_test_run_can_pose_or_reset(agentserver):
    guess = {"agentserver-test-token": "guess", "agentserver-test-user": '"ann"'}
    stranger = agentserver.http(headers=guess)
    assert stranger.get("/who").status_code == 401
    assert stranger.post(stranger.base_url.join("/agentserver-test/reset")).status_code == 404


def test_that_fails(agentserver):
    agentserver.client("ann").runs.wait(None, "notes", input={"fail": True})
