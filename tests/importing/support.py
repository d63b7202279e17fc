"""Running graphs on a stock saver, and comparing what it and the server then show."""

from uuid import UUID, uuid5

from agentserver.encoding import plain
from threads import snapshots

APPROVE = {"decisions": [{"type": "approve"}]}


def mapped(original):
    return str(uuid5(UUID(int=0), original))


def run(graph, saver, thread_id, given, **configurable):
    config = {"configurable": {"thread_id": thread_id, **configurable}}
    return graph.copy({"checkpointer": saver}).invoke(given, config)


def assert_same_history(graph, saver, original, client, thread_id):
    """The SDK gives every state that LangGraph reads from the source, in subgraphs too."""
    graph, config = graph.copy({"checkpointer": saver}), {"configurable": {"thread_id": original}}
    theirs = [graph.get_state(config, subgraphs=True), *graph.get_state_history(config)]
    ours = [
        client.threads.get_state(thread_id, subgraphs=True),
        *client.threads.get_history(thread_id, limit=1000),
    ]
    assert len(theirs) > 1
    assert comparable(ours) == comparable(plain([snapshots.shown(each) for each in theirs]))


def comparable(value):
    if isinstance(value, dict):
        return {k: comparable(v) for k, v in value.items() if k not in ("thread_id", "api_key")}
    return list(map(comparable, value)) if isinstance(value, list) else value


def line_about(result, name):
    (line,) = (line for line in result.stdout.splitlines() if f'"{name}"' in line)
    return line
