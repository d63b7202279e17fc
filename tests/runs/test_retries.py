"""Wherever an attempt ends, the run comes to what an undisturbed one comes to."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import pytest

from tests.harness import eventually
from tests.runs.conftest import LONG_LEASES
from tests.runs.server import serving

INPUT = {"input": {"log": []}}
GO_ON = {}
# Frozen attempts are killed with their worker. The other two hand the run back, as at shutdown.
MISHAPS = (("freeze", "async"), ("freeze", "exit"), ("drain", "exit"), ("cut", "sync"))


def resume(answer, **rest):
    return {"command": {"resume": answer, **rest}}


def by_id(**answers):
    def request(client, thread_id):
        waiting = client.threads.get_state(thread_id)["interrupts"]
        return resume({i["id"]: answers[i["value"]] for i in waiting if i["value"] in answers})

    return request


def from_before(node, **rest):
    def request(client, thread_id):
        (state,) = [s for s in client.threads.get_history(thread_id) if s["next"] == [node]]
        return {"checkpoint_id": state["checkpoint_id"], **rest}

    return request


def by_id_after_an_edit(client, thread_id):
    request = by_id(p=1, q=1)(client, thread_id)
    client.threads.update_state(thread_id, {"log": ["edit"]})
    return request


def after_editing_the_subgraph(rest):
    def request(client, thread_id):
        (task,) = client.threads.get_state(thread_id)["tasks"]
        client.threads.update_state(thread_id, {"log": ["edit"]}, checkpoint=task["checkpoint"])
        return rest

    return request


@dataclass
class Story:
    """The last request is the one that is disturbed. `afterwards` shows a subgraph's state."""

    graph: str
    requests: list
    log: str
    waits_for: str = ""
    afterwards: list = field(default_factory=list)
    mishaps: tuple = MISHAPS


EDIT = {"update": {"log": ["edit"]}}
STOP_AT_B = INPUT | {"interrupt_before": ["b"]}

STORIES = {
    "input": Story("line", [{"input": {"log": ["in"]}}], "in a b c"),
    "parallel steps": Story("fan", [INPUT], "a b", "last"),
    "resume": Story("questions", [INPUT, resume("yes")], "p=yes", "q"),
    "strict resume": Story("two_in_one", [INPUT, resume("yes") | {"strict_resume": True}], "", "q"),
    "two interrupts in one node": Story(
        "two_in_one", [INPUT, resume("yes")], "p=yes q=no z", afterwards=[resume("no")]
    ),
    "parallel interrupts": Story(
        "parallel_questions", [INPUT, by_id(p=1, q=2)], "p=1 r=3 q=2", "last", [resume(3)]
    ),
    "resume in a subgraph": Story(
        "nested_questions", [INPUT, resume(1)], "a p=1 q=2 r=3 z", "", [resume(2), resume(3)]
    ),
    "two interrupts in a subgraph's node": Story(
        "nested_two_in_one", [INPUT, resume(1)], "p=1 q=2 z", afterwards=[resume(2)]
    ),
    "resume in an edited subgraph": Story(
        "nested_questions",
        [INPUT, after_editing_the_subgraph(resume(1))],
        "a edit p=1 q=2 r=3 z",
        afterwards=[resume(2), resume(3)],
    ),
    "resume by id after an edit": Story("questions", [INPUT, by_id_after_an_edit], "edit p=1", "q"),
    "resume at a breakpoint": Story(
        "two_in_one", [INPUT | {"interrupt_before": ["both"]}, resume(1)], "", "p"
    ),
    "resume in a task": Story("functional", [INPUT, resume(1)], "p=1 q=2", "", [resume(2)]),
    "resume with update": Story("questions", [INPUT, resume(1, **EDIT)], "edit p=1", "q"),
    "resume with input": Story(
        "questions", [INPUT, resume(1) | {"input": {"log": ["again"]}}], "p=1", "q"
    ),
    "update": Story("line", [STOP_AT_B, {"command": EDIT}], "a edit b c"),
    "update and goto": Story("line", [INPUT, {"command": EDIT | {"goto": "c"}}], "a b c edit c"),
    "send": Story("line", [INPUT, {"command": {"goto": {"node": "c", "input": {}}}}], "a b c c"),
    "replay": Story("line", [INPUT, from_before("c")], "a b c"),
    "input at a checkpoint": Story("line", [INPUT, from_before("b", **INPUT)], "a a b c"),
    "update at a checkpoint": Story("line", [INPUT, from_before("c", command=EDIT)], "a b edit c"),
    "interrupt_before": Story("line", [STOP_AT_B], "a", "b"),
    "interrupt_after": Story("line", [INPUT | {"interrupt_after": ["b"]}], "a b", "c"),
    "the next breakpoint": Story("line", [STOP_AT_B, {"interrupt_before": "*"}], "a b", "c"),
    "a subgraph's breakpoints": Story("nested_breakpoints", [INPUT, GO_ON], "", "inner"),
    "a subgraph with memory": Story(
        "remembering",
        [{"input": {"log": [n]}} for n in "12"],
        "1 1+a z 2 1+a+2+a z",
        # Otherwise its memory can be stored before its parent's step is, which then runs again.
        mishaps=(("freeze", "sync"), ("cut", "sync")),
    ),
}


@dataclass
class Telling:
    name: str
    mishap: str
    durability: str
    at: int = 0

    def begin(self, server):
        story, thread_id = STORIES[self.name], server.thread()
        *earlier, last = story.requests
        for request in earlier:
            server.client.runs.wait(thread_id, story.graph, **request)
        self.run = server.client.runs.create(
            thread_id,
            story.graph,
            durability=self.durability,
            metadata={"mishap": self.mishap, "at": self.at},
            **(last(server.client, thread_id) if callable(last) else last),
        )
        if self.mishap == "freeze":
            eventually(lambda: "frozen" in server.notes(self.run))
        else:
            server.join(self.run)
        return self

    def ending(self, server):
        story, result = STORIES[self.name], server.join(self.run)
        for request in story.afterwards:
            thread_id = self.run["thread_id"]
            result = server.client.runs.wait(thread_id, story.graph, raise_error=False, **request)
        state = server.state(self.run)
        waits_for = [each["value"] for each in state["interrupts"]] or state["next"]
        return (
            " ".join(result.get("log", [])),
            " ".join(waits_for),
            server.status(self.run),
            server.thread_of(self.run)["status"],
        )


@pytest.fixture(scope="module")
def endings(request):
    """Tells every story once for each moment that it has, so that one kill serves them all."""
    with serving(**LONG_LEASES) as server, ThreadPoolExecutor(8) as pool:
        api, worker = (
            server.deployment.start_api(wait=False),
            server.deployment.start_worker(jobs=500),
        )
        api.wait_until_ready()
        chosen = [
            i.callspec.params["name"] for i in request.session.items if i.path == request.node.path
        ]
        calm = [
            Telling(name, "none", durability)
            for name in chosen
            for durability in {durability for _, durability in STORIES[name].mishaps}
        ]
        disturbed = [
            Telling(telling.name, mishap, durability, at)
            for telling in pool.map(lambda each: each.begin(server), calm)
            for mishap, durability in STORIES[telling.name].mishaps
            if durability == telling.durability
            for at in range(server.notes(telling.run).count("moment") + (mishap == "freeze"))
        ]
        list(pool.map(lambda each: each.begin(server), disturbed))
        server.crash(worker)
        server.deployment.start_worker()
        tellings = calm + disturbed
        return list(
            zip(tellings, pool.map(lambda each: each.ending(server), tellings), strict=True)
        )


@pytest.mark.parametrize("name", STORIES)
def test_a_retry_applies_the_request_once(endings, name):
    story = STORIES[name]
    expected = (story.log, story.waits_for, "success", "interrupted" if story.waits_for else "idle")
    own = [(telling, ending) for telling, ending in endings if telling.name == name]

    assert len(own) > 10
    assert not [(t.mishap, t.durability, t.at, ending) for t, ending in own if ending != expected]
