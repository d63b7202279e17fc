"""An answer reaches the question that it was given for, and no other."""

import json

import pytest

from tests.harness import eventually
from tests.runs.server import APP

GOOD = {"decision": "approved"}
SHAPES = ["flat", "nested", "hidden", "deep"]


class Chat:
    def __init__(self, server, graph="shaped", shape=None, start=True, **options):
        self.server, self.client, self.graph = server, server.client, graph
        self.id, self.options = server.thread(), {"context": {"shape": shape or "flat"}}
        if start:
            self.wait(input={"log": []}, **options)

    def wait(self, **request):
        request = {**self.options, **request}
        return self.client.runs.wait(self.id, self.graph, raise_error=False, **request)

    def create(self, **request):
        return self.client.runs.create(self.id, self.graph, **self.options, **request)

    def answer(self, answer, **request):
        return self.wait(command={"resume": answer}, **request)

    @property
    def thread(self):
        return self.client.threads.get(self.id)

    @property
    def interrupts(self):
        return [each for of_task in self.thread["interrupts"].values() for each in of_task]

    @property
    def standing(self):
        return self.thread["status"], [each["value"] for each in self.interrupts]

    def by_id(self, answer):
        return {each["id"]: answer for each in self.interrupts}

    @property
    def notes(self):
        return self.server.notes({"thread_id": self.id})


def error_of(result):
    return "{error}: {message}".format(**result["__error__"])


@pytest.mark.parametrize("form", ["bare", "by id", "with the checkpoint", "with an update"])
@pytest.mark.parametrize(
    "graph", ["questions", "two_in_one", "nested_questions", "nested_two_in_one", "functional"]
)
def test_a_double_click_answers_once(server, graph, form):
    chat = Chat(server, graph)
    request = {"command": {"resume": chat.by_id("yes") if form == "by id" else "yes"}}
    if form == "with the checkpoint":
        request["checkpoint"] = chat.client.threads.get_state(chat.id)["checkpoint"]
    if form == "with an update" and graph != "functional":
        request["command"]["update"] = {"log": ["edit"]}
    click = {"thread_id": chat.id, "assistant_id": graph, **request}

    first, second = server.http.post("/runs/batch", json=[click, click]).json()

    assert "already been answered" in error_of(server.join(second))
    assert (server.status(first), server.status(second)) == ("success", "error")
    assert chat.standing == ("interrupted", ["q"])
    log = chat.answer("no").get("log", [])
    assert "q=yes" not in log and log.count("edit") <= 1
    assert "q=no" in log or chat.standing == ("interrupted", ["r"])


def test_a_double_click_answers_once_though_the_database_stalls_as_the_first_ends(server):
    chat = Chat(server, "questions")
    chat.client.threads.update(chat.id, metadata={"slow_to_end": True})
    click = {"thread_id": chat.id, "assistant_id": chat.graph, "command": {"resume": "yes"}}
    _, second = server.http.post("/runs/batch", json=[click, click]).json()
    assert "already been answered" in error_of(server.join(second))
    assert chat.standing == ("interrupted", ["q"])


def test_a_late_click_by_id_does_not_reach_the_nodes_next_question(server):
    chat = Chat(server, "questions")
    click = chat.by_id("yes")
    chat.answer(click)
    assert error_of(chat.answer(click)).startswith("UnknownInterruptError")
    assert chat.standing == ("interrupted", ["q"])


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("form", ["bare", "by id"])
@pytest.mark.parametrize("shape", ["flat", "nested"])
def test_a_late_click_with_the_checkpoint_does_not_pay_twice(server, shape, form, durability):
    chat = Chat(server, shape=shape)
    paused = chat.client.threads.get_state(chat.id)["checkpoint"]
    click = GOOD if form == "bare" else chat.by_id(GOOD)
    chat.answer(click, checkpoint=paused, durability=durability)
    again = chat.answer(click, checkpoint=paused, durability=durability)
    assert "already been answered" in error_of(again)
    assert (chat.standing, chat.notes.count("paid")) == (("idle", []), 1)


def test_a_question_that_new_input_passed_over_can_be_answered_at_its_checkpoint(server):
    chat = Chat(server)
    paused = chat.client.threads.get_state(chat.id)["checkpoint"]
    chat.wait(input={"log": ["later"]})
    assert chat.answer(GOOD, checkpoint=paused)["log"] == ["approved", "y"]


def test_a_second_click_does_not_interrupt_the_first(server):
    chat = Chat(server, shape="slow after")
    click = {"command": {"resume": "yes"}, "multitask_strategy": "interrupt"}
    first = chat.create(**click)
    eventually(lambda: server.state(first)["next"] == ["slow"])
    second = chat.create(**click)
    server.release(first)
    assert "already been answered" in error_of(server.join(second))
    assert (server.status(first), chat.standing) == ("success", ("interrupted", ["q"]))


@pytest.mark.parametrize(
    ("shape", "durability"),
    [("optional", "async"), ("optional", "exit"), ("deep optional", "async")],
)
def test_a_node_may_choose_not_to_call_the_subgraph_that_asked(server, shape, durability):
    chat = Chat(server, shape=shape)
    server.release({"thread_id": chat.id})
    assert chat.answer(GOOD, durability=durability)["log"][0] == "called off"
    assert chat.standing == ("idle", [])


def test_an_answer_to_a_finished_thread_says_so_and_leaves_it_idle(server):
    chat = Chat(server)
    chat.answer(GOOD)
    assert "answered nothing" in error_of(chat.answer(GOOD))
    assert (chat.standing, chat.notes) == (("idle", []), ["paid", "y"])


def test_an_answer_that_was_sent_before_its_question_is_refused(server):
    chat = Chat(server, "questions", start=False)
    batch = [{"input": {"log": []}}, {"command": {"resume": "yes"}}]
    batch = [{"thread_id": chat.id, "assistant_id": "questions", **each} for each in batch]
    _, early = server.http.post("/runs/batch", json=batch).json()
    assert "answered nothing" in error_of(server.join(early))
    assert chat.standing == ("interrupted", ["p"])


def test_a_question_may_be_answered_as_soon_as_it_is_streamed(server):
    chat = Chat(server, shape="beside", start=False)
    run = chat.create(input={"log": []})
    eventually(lambda: server.state(run)["interrupts"])
    answer = chat.create(command={"resume": "yes"})
    server.release(run)
    assert sorted(server.join(answer)["log"]) == ["p=yes", "slow"]


@pytest.mark.parametrize("mode", ["updates", "values", "tasks"])
def test_a_streamed_question_may_be_answered_before_it_is_stored(server, mode):
    chat = Chat(server, shape="beside", start=False)
    request = {"input": {"log": []}, "stream_mode": mode, "durability": "exit", **chat.options}
    for part in chat.client.runs.stream(chat.id, chat.graph, **request):
        if asked := part.data.get("__interrupt__") or part.data.get("interrupts"):
            answer = chat.create(command={"resume": {asked[0]["id"]: "yes"}})
            break
    server.release(answer)
    assert sorted(server.join(answer)["log"]) == ["p=yes", "slow"]


def test_a_double_click_with_the_checkpoint_of_a_running_run_answers_once(server):
    chat = Chat(server, shape="two beside", start=False)
    run = chat.create(input={"log": []})
    eventually(lambda: server.state(run)["interrupts"])
    click = {"command": {"resume": "yes"}, "checkpoint": server.state(run)["checkpoint"]}
    _, second = chat.create(**click), chat.create(**click)
    server.release(run)
    assert "already been answered" in error_of(server.join(second))
    assert chat.standing == ("interrupted", ["q"])


@pytest.mark.parametrize("target", ["ask", {"node": "ask", "input": {}}])
def test_a_node_that_a_command_jumped_to_can_be_answered(server, target):
    chat = Chat(server)
    chat.answer(GOOD)
    asked = chat.wait(command={"goto": target})["__interrupt__"]
    assert (chat.thread["status"], chat.interrupts) == ("interrupted", asked) and len(asked) == 1
    state = chat.client.threads.get_state(chat.id)
    assert (state["next"], state["interrupts"]) == (["ask"], asked)
    assert "__error__" in chat.answer("malformed") and chat.interrupts == asked
    given = {"decision": "again"}
    log = chat.answer(given if target == "ask" else chat.by_id(given))["log"]
    assert log == ["approved", "y", "again", "y"] and chat.standing == ("idle", [])


@pytest.mark.parametrize("shape", SHAPES)
def test_an_earlier_question_can_be_edited_and_answered_anew(server, shape):
    chat = Chat(server, shape=shape)
    paused = chat.client.threads.get_state(chat.id)["checkpoint"]
    chat.answer(GOOD)
    fork = chat.client.threads.update_state(chat.id, {"do": 7}, checkpoint=paused)
    log = chat.answer({"decision": "refused"}, checkpoint=fork["checkpoint"])["log"]
    assert log[:2] == ["refused", "y"]


@pytest.mark.parametrize("graph", ["two_in_one", "nested_two_in_one"])
def test_an_edit_of_an_earlier_step_with_two_questions_asks_the_first_again(server, graph):
    chat = Chat(server, graph)
    paused = chat.client.threads.get_state(chat.id)["checkpoint"]
    for answer in ("no", "no"):
        chat.answer(answer)
    chat.client.threads.update_state(chat.id, {"log": ["note"]}, checkpoint=paused)
    chat.answer("yes")
    assert chat.standing == ("interrupted", ["p"])


def test_two_people_answer_two_questions_at_once(server):
    chat = Chat(server, "parallel_questions")
    batch = [
        {"thread_id": chat.id, "assistant_id": chat.graph, "command": {"resume": {id_: "yes"}}}
        for id_ in chat.by_id(None)
    ]
    runs = server.http.post("/runs/batch", json=batch).json()
    assert ["__error__" in server.join(run) for run in runs] == [False, False]
    assert chat.standing == ("interrupted", ["r"])


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_renamed_node_fails_the_run_and_the_thread_waits_for_the_old_code(
    server, shape, durability
):
    chat = Chat(server, shape=shape)
    server.rename_node(chat.id)
    for answer in (GOOD, chat.by_id(GOOD)):
        error = error_of(chat.answer(answer, durability=durability, strict_resume=True))
        assert error.startswith("MissingNodeError") and "ask'" in error
        assert chat.standing == ("interrupted", ["refund 5?"])
    assert chat.client.threads.get_state(chat.id)["interrupts"]
    assert "z" not in chat.notes or durability == "exit"

    server.rename_node(chat.id, False)
    assert chat.answer(GOOD)["log"][:2] == ["approved", "y"]


def test_a_renamed_node_stops_a_breakpoint_too_and_new_input_gets_past_it(server):
    chat = Chat(server, interrupt_before=["ask"])
    server.rename_node(chat.id)
    assert "'ask'" in error_of(chat.wait())
    assert (chat.standing[0], server.state({"thread_id": chat.id})["next"]) == (
        "interrupted",
        ["ask"],
    )
    chat.wait(input={"log": []})
    assert chat.answer(GOOD)["log"] == ["approved", "y"]


@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_malformed_answer_leaves_the_question_open(server, shape, durability):
    chat = Chat(server, shape=shape)
    for bad in ("yes", chat.by_id("yes")):
        assert error_of(chat.answer(bad, durability=durability)).startswith("TypeError")
        assert chat.standing == ("interrupted", ["refund 5?"])
    assert chat.answer(GOOD)["log"][:2] == ["approved", "y"]


def test_a_malformed_answer_keeps_the_nodes_earlier_ones(server):
    chat = Chat(server, shape="second")
    chat.answer("one")
    assert error_of(chat.answer("yes")).startswith("TypeError")
    assert chat.standing == ("interrupted", ["second"])
    assert chat.answer(GOOD)["log"] == ["one", "approved"]


def test_a_malformed_answer_from_the_first_release_is_replaced_too(server):
    chat = Chat(server)
    chat.answer("yes")
    as_then = (
        "UPDATE threads_thread SET asked = NULL, resting_status = 'error' WHERE thread_id = %s"
    )
    server.sql(as_then, [chat.id])
    assert chat.answer(GOOD)["log"] == ["approved", "y"]


def test_a_run_with_no_input_tries_the_node_again_with_the_same_answer(server):
    chat = Chat(server)
    assert "bank is closed" in error_of(chat.answer("too soon"))
    server.release({"thread_id": chat.id})
    assert chat.wait()["log"] == ["too soon", "y"]


def test_a_question_that_a_subgraph_got_past_is_not_open_after_a_later_failure(server):
    chat = Chat(server, shape="fails later")
    assert error_of(chat.answer("yes")).startswith("ZeroDivisionError")
    assert chat.standing == ("error", [])


@pytest.mark.parametrize("form", ["bare", "by id"])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_question_outlasts_edits(server, shape, form):
    chat = Chat(server, shape=shape)
    by_id = chat.by_id(GOOD)
    for note in ("one", "two"):
        chat.client.threads.update_state(chat.id, {"log": [note]})
        assert chat.standing == ("interrupted", ["refund 5?"])
    assert chat.by_id(GOOD) == by_id
    assert "approved" in chat.answer(GOOD if form == "bare" else by_id)["log"]
    assert (chat.standing, chat.notes.count("paid")) == (("idle", []), 1)


def test_a_malformed_answer_after_an_edit_leaves_the_question_open(server):
    chat = Chat(server)
    chat.client.threads.update_state(chat.id, {"log": ["note"]})
    assert error_of(chat.answer("yes")).startswith("TypeError")
    assert chat.standing == ("interrupted", ["refund 5?"])
    assert chat.answer(GOOD)["log"] == ["note", "approved", "y"]


def test_an_answer_by_id_is_not_given_to_a_question_that_an_edit_has_changed(server):
    chat = Chat(server)
    by_id = chat.by_id(GOOD)
    chat.client.threads.update_state(chat.id, {"do": 5000})
    assert "no longer asks" in error_of(chat.answer(by_id))
    assert (chat.standing, chat.notes) == (("interrupted", ["refund 5000?"]), [])


def test_an_edit_that_starts_a_node_again_gives_its_first_question_no_later_answer(server):
    chat = Chat(server, "two_in_one")
    chat.answer("no")
    chat.client.threads.update_state(chat.id, {"log": ["note"]})
    assert "no longer asks" in error_of(chat.answer("yes"))
    assert chat.standing == ("interrupted", ["p"])


def test_an_edit_that_skips_the_node_ends_its_question(server):
    chat = Chat(server)
    chat.client.threads.update_state(chat.id, {"log": ["by hand"]}, as_node="ask")
    assert chat.standing == ("interrupted", [])


def test_a_copy_can_be_answered(server):
    chat = Chat(server, shape="nested")
    chat.answer("yes")
    chat.id = chat.client.threads.copy(chat.id)["thread_id"]
    assert chat.answer(chat.by_id(GOOD))["log"] == ["approved", "y", "z"]


@pytest.fixture
def without_steps(server, tmp_path):
    """The variables of a deploy whose config has only the graph `shaped`."""
    config = {
        "dependencies": [str(APP.parent)],
        "graphs": {"shaped": f"{APP.parent}/graphs.py:shaped"},
    }
    (tmp_path / "langgraph.json").write_text(json.dumps(config))
    return {"AGENTSERVER_CONFIG": tmp_path / "langgraph.json"}


def test_conversations_stay_readable_when_their_graph_is_removed(server, without_steps):
    chat = Chat(server, "nested_questions")
    chat.answer("yes")
    done = Chat(server, "line")
    with server.deployment.start_api(without_steps) as api:
        threads = server.deployment.client(api.url).threads
        for each in (chat, done):
            was, now = server.client.threads.get_state(each.id), threads.get_state(each.id)
            for key in ("values", "next", "interrupts", "checkpoint", "metadata"):
                assert now[key] == was[key], key
            before, after = server.client.threads.get_history(each.id), threads.get_history(each.id)
            assert [s["checkpoint_id"] for s in after] == [s["checkpoint_id"] for s in before]
            assert [s["values"].get("log", []) for s in after] == [
                s["values"]["log"] for s in before
            ]
            copy = threads.copy(each.id)
            assert (copy["values"], copy["status"]) == (
                each.thread["values"],
                each.thread["status"],
            )


def test_check_deploy_lists_what_would_be_stranded(bare, without_steps):
    bare.deployment.start_worker()
    fine, renamed, inner = Chat(bare), Chat(bare), Chat(bare, shape="nested")
    gone, finished = Chat(bare, "questions"), Chat(bare, "line")
    later = bare.start(after_seconds=86400)
    assert "Nothing would be" in bare.deployment.manage("check-deploy").stdout

    bare.rename_node(renamed.id)
    bare.rename_node(inner.id)
    report = bare.deployment.manage("check-deploy", env=without_steps, check=False)

    assert report.returncode == 1
    assert sorted(report.stdout.splitlines()) == sorted(
        [
            f"Paused thread {renamed.id}: graph 'shaped' has no node 'ask'.",
            f"Paused thread {inner.id}: graph 'shaped' has no node 'inner|ask'.",
            f"Paused thread {gone.id}: the config has no graph 'questions'.",
            f"Pending run {later['run_id']} of thread {later['thread_id']}: "
            "the config has no graph 'steps'.",
        ]
    )
    assert fine.standing[0] == "interrupted" and finished.standing[0] == "idle"
