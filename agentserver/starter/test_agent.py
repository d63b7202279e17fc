def test_a_draft_is_published_once_it_is_approved(agentserver_client):
    client = agentserver_client
    thread_id = client.threads.create()["thread_id"]

    client.runs.wait(thread_id, "agent", input={"messages": ["we are open"]})
    (question,) = client.threads.get_state(thread_id)["interrupts"]
    assert question["value"] == "Publish this? Good news, everyone: we are open!"

    values = client.runs.wait(thread_id, "agent", command={"resume": "yes"})
    assert values["published"]
