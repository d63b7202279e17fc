"""What factories and nodes find in their config."""

import pytest

from tests.harness import eventually

FLAG = "__is_for_execution__"


@pytest.fixture
def made(client):
    """An assistant of its own, whose config claims that every use is a run."""
    config = {"configurable": {FLAG: True}}
    return client.assistants.create("made", config=config)["assistant_id"]


def factory_calls(client, assistant_id):
    """The config of the last call for each purpose, since this was last asked."""
    items = client.store.search_items(["factory", assistant_id])["items"]
    for item in items:
        client.store.delete_item(item["namespace"], item["key"])
    return {item["key"]: item["value"] for item in items}


def test_a_factory_gets_a_whole_config_that_says_whether_it_will_run(client, thread_id, made):
    uses = [
        ("run", lambda: client.runs.wait(thread_id, made, input={})),
        ("other", lambda: client.threads.get_state(thread_id)),
        ("other", lambda: client.threads.get_history(thread_id)),
        ("other", lambda: client.threads.update_state(thread_id, {"seen": 1})),
        ("other", lambda: client.assistants.get_schemas(made)),
        ("other", lambda: client.assistants.get_graph(made)),
    ]
    for purpose, use in uses:
        use()
        calls = factory_calls(client, made)

        assert list(calls) == [purpose]
        config = calls[purpose]
        assert config["configurable"][FLAG] is (purpose == "run")
        assert (config["tags"], config["callbacks"]) == ([], None)
        assert config["recursion_limit"] >= 25
        assert config["metadata"].items() >= {"graph_id": "made", "assistant_id": made}.items()
        assert config["configurable"]["langgraph_auth_user_id"] == ""


@pytest.mark.parametrize(
    "claim",
    [
        {"config": {"configurable": {FLAG: False}}},
        {"config": {FLAG: False}},
        {"context": {FLAG: False}},
        {"headers": {FLAG: ""}},
    ],
    ids=str,
)
def test_a_client_cannot_say_that_a_run_is_none(client, thread_id, made, claim):
    client.runs.wait(thread_id, made, input={}, **claim)
    assert list(factory_calls(client, made)) == ["run"]

    client.threads.get_state(thread_id, headers={FLAG: "true"})
    assert list(factory_calls(client, made)) == ["other"]


def test_nor_can_a_cron(client, deployment, made):
    config = {"configurable": {FLAG: False}}
    cron = client.crons.create(made, schedule="0 0 1 1 *", input={}, config=config)
    deployment.sql("UPDATE crons_cron SET next_run_date = now()")

    assert list(eventually(lambda: factory_calls(client, made))) == ["run"]
    client.crons.delete(cron["cron_id"])


def test_a_factory_gets_the_runs_tags_metadata_and_limit(client, made):
    config = {"tags": ["urgent"], "recursion_limit": 9}
    client.runs.wait(None, made, input={}, config=config, metadata={"team": "blue"})

    given = factory_calls(client, made)["run"]
    assert (given["tags"], given["recursion_limit"]) == (["urgent"], 9)
    assert given["metadata"]["team"] == "blue"


@pytest.mark.parametrize(
    ("options", "limit"),
    [({}, 7), ({"config": {"recursion_limit": 8}}, 8), ({"context": {"limit": 9}}, 9)],
)
def test_the_default_limit_overrides_no_chosen_one(client, options, limit):
    seen = client.runs.wait(None, "limited", input={}, **options)["seen"]
    assert seen["recursion_limit"] == limit


def test_a_graph_bound_to_its_factorys_config_can_run_from_a_checkpoint(client, thread_id):
    client.runs.wait(thread_id, "bound", input={})
    (start,) = [s for s in client.threads.get_history(thread_id) if s["next"] == ["first"]]

    replayed = client.runs.wait(thread_id, "bound", checkpoint_id=start["checkpoint_id"])
    assert replayed["log"] == ["first"]
    assert [each["value"] for each in replayed["__interrupt__"]] == ["Go on?"]

    resumed = client.runs.wait(thread_id, "bound", command={"resume": "yes"})
    assert resumed == {"log": ["first", "second"], "seen": "yes"}


def test_without_auth_the_users_keys_are_there_and_empty(client):
    given = client.runs.wait(None, "witness", input={})["seen"]["configurable"]

    assert given["langgraph_auth_user"] is None
    assert (given["langgraph_auth_user_id"], given["langgraph_auth_permissions"]) == ("", [])


def test_metadata_names_the_attempt_and_the_server_whatever_a_client_says(client, url):
    claims = {"run_attempt": 5, "langgraph_api_url": "http://127.0.0.1:1"}
    result = client.runs.wait(
        None, "witness", input={}, metadata=claims, headers={"Host": "localhost:1"}
    )

    metadata = result["seen"]["metadata"]
    assert (metadata["run_attempt"], metadata["langgraph_api_url"]) == (1, url)


def test_an_answer_may_come_with_the_whole_conversation(client, thread_id):
    conversation = {"messages": [{"role": "user", "content": "Delete it"}]}
    client.runs.wait(thread_id, "asking", input=conversation)

    result = client.runs.wait(thread_id, "asking", input=conversation, command={"resume": "yes"})

    assert [each["content"] for each in result["messages"]] == ["Delete it", "You said yes"]


def test_a_factorys_metadata_repeats_plain_values_but_no_secret(client, made):
    context = {"tone": "dry", "api_key": "s3cret"}
    seen = client.runs.wait(None, made, input={}, context=context)["seen"]

    metadata = factory_calls(client, made)["run"]["metadata"]
    assert metadata["tone"] == "dry" and "api_key" not in metadata
    assert seen["configurable"]["api_key"] == "s3cret"


def test_a_name_that_begins_with_two_underscores_is_passed_on_and_not_repeated(client, thread_id):
    config = {"configurable": {"__licence": "L-1", "__pregel_task_id": "mine", "__mine__": 1}}
    seen = client.runs.wait(thread_id, "witness", input={}, config=config)["seen"]

    assert seen["configurable"]["__licence"] == "L-1" and "__mine__" not in seen["configurable"]
    assert "__licence" not in {
        **seen["metadata"],
        **client.threads.get_state(thread_id)["metadata"],
    }
    (run,) = client.runs.list(thread_id)
    assert "__pregel_task_id" not in run["kwargs"]["config"]["configurable"]


def test_a_factory_gets_the_last_runs_tags_for_a_read(client, thread_id, made):
    client.runs.wait(thread_id, made, input={}, config={"tags": ["urgent"]})
    client.threads.get_state(thread_id)
    assert factory_calls(client, made)["other"]["tags"] == ["urgent"]
