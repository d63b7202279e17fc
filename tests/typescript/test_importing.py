"""Importing what LangGraph.js's own saver wrote."""

from tests.harness import npm
from tests.importing.support import mapped
from tests.typescript.conftest import APP

GRAPHS = "caller", "questions", "fanning", "delta"


def test_threads_of_the_stock_saver_go_on_here(deployment, client, packages, source_uri):
    npm.run(APP, packages / ".bin/tsx", "src/stock.ts", source_uri)

    output = deployment.manage("import", source_uri, *(f"--graph={name}" for name in GRAPHS)).stdout

    assert "the states of 4 of 4 threads" in output and "Waiting for an answer: 3" in output
    assert client.store.get_item(["imported", "notes"], "tea")["value"] == {"likes": "mint"}

    def go_on(name, **given):
        return client.runs.wait(mapped(f"js {name}"), name, **given)

    assert go_on("caller", command={"resume": 7})["log"] == [7, {"city": "Oslo"}]
    assert sorted(go_on("fanning", command={"resume": "two"})["log"]) == ["one", "two"]
    waiting = client.threads.get(mapped("js questions"))["interrupts"].values()
    go_on("questions", command={"resume": {each["id"]: "a" for (each,) in waiting}})
    log = go_on("questions", command={"resume": "b"})["log"]
    assert log == [["left", "a"], ["right", "a", "b"], "both"]
    messages = go_on("delta", input={"messages": [{"role": "user", "content": "three"}]})[
        "messages"
    ]
    assert [each["content"] for each in messages] == ["one", "1", "two", "3", "three", "5"]
    assert [each["type"] for each in messages] == ["human", "ai"] * 3
