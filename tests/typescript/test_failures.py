"""Errors, output and cancellation in Node, and what becomes of its runs when it dies."""

import os
import signal

import psutil
import pytest

from tests.harness import ROOT, eventually
from tests.harness.dev import is_alive


class Troubled:
    """A run of `src/trouble.ts` on a thread of its own."""

    def __init__(self, client, journal, act, **given):
        self.client, self.journal = client, journal
        journal.touch()
        self.thread_id = client.threads.create()["thread_id"]
        self.send(input={"given": {"act": act, "journal": str(journal), **given}})

    def send(self, **options):
        run = self.client.runs.create(self.thread_id, "trouble", durability="sync", **options)
        self.run_id = run["run_id"]

    def lines(self, start=""):
        return [line for line in self.journal.read_text().splitlines() if line.startswith(start)]

    def node(self, times=1):
        """The process in which it has begun to act, once it has done so this often."""
        return psutil.Process(int(eventually(lambda: self.lines("act")[times - 1 :])[0].split()[1]))

    def release(self):
        self.journal.with_suffix(".release").touch()

    def result(self):
        return self.client.runs.join(self.thread_id, self.run_id)


@pytest.fixture
def troubled(client, tmp_path):
    numbers = iter(range(100))
    return lambda act, **given: Troubled(client, tmp_path / str(next(numbers)), act, **given)


def test_an_error_and_the_output_name_their_source_and_their_run(troubled, deployment):
    run = troubled("throw")

    assert run.result()["__error__"] == {"error": "TypeError", "message": "thrown on purpose"}
    source = (ROOT / "tests/typescript/app/src/trouble.ts").read_text()
    line = source[: source.index("thrown on purpose")].count("\n") + 1
    assert f"src/trouble.ts:{line}:" in deployment.worker.log
    (printed,) = [each for each in deployment.worker.log.splitlines() if "acting: throw" in each]
    assert f'run_id="{run.run_id}"' in printed
    query = "SELECT kind, node FROM run_steps_failure WHERE run_id = %s"
    assert deployment.sql(query, [run.run_id]) == [("TypeError", "act")]


def test_an_exit_or_a_stray_rejection_harms_no_other_run(troubled, deployment):
    held = troubled("hold")
    held.node()

    assert troubled("exit").result()["__error__"]["message"] == "process.exit(3) was called"
    assert troubled("stray").result()["log"] == ["before", "act", "after"]

    deployment.worker.wait_for_log("Unhandled rejection: Error: stray")
    held.release()
    assert held.result()["log"] == ["before", "act", "after"]
    assert len(held.lines("act")) == 1


def test_node_has_no_credentials_of_the_server_and_listens_nowhere(troubled, deployment):
    run = troubled("environment")

    variables = run.result()["log"][1]

    assert "PROVIDER_URL" in variables
    assert "AGENTSERVER_WEBHOOK_SECRET" not in variables
    assert not {deployment.database_uri, deployment.redis_uri} & {*variables.values()}
    assert not [each for each in run.node().net_connections("all") if each.status == "LISTEN"]


def test_a_cancel_aborts_the_nodes_signal(troubled, client):
    run = troubled("hold")
    run.node()

    client.runs.cancel(run.thread_id, run.run_id, wait=True)

    assert run.lines("aborted")
    state = client.threads.get_state(run.thread_id)
    assert (state["values"]["log"], state["next"]) == (["before"], ["act"])


def test_a_run_outlives_its_node_with_its_input_and_answer_applied_once(troubled):
    run = troubled("hold", asks=True)
    run.result()
    run.send(command={"resume": "yes"})

    os.kill(run.node().pid, signal.SIGKILL)
    run.node(times=2)
    run.release()

    assert run.result()["log"] == ["before", "yes", "act", "after"]
    assert run.lines("before") == ["before"] * 2  # Once to ask, and once with the answer.


def test_a_run_that_kills_node_fails_alone(troubled):
    innocent = troubled("hold")
    innocent.node()

    guilty = troubled("crash")

    assert guilty.result()["__error__"] == {
        "error": "RunsExceededMaxAttempts",
        "message": "The run lost its worker 2 times, and is not tried again. "
        "Its process (Node.js) ended with signal 9 (SIGKILL) in node 'act'.",
    }
    innocent.release()
    assert innocent.result()["log"] == ["before", "act", "after"]
    assert len(innocent.lines("act")) == 2


def test_an_import_that_fails_in_a_replacement_is_tried_in_another(troubled, outage, deployment):
    earlier, deaths = troubled("nothing"), deployment.worker.log.count("The Node process ended")
    earlier.result()
    outage.write_text(str(earlier.node().ppid()))
    earlier.node().kill()
    deployment.worker.wait_for_log("The Node process ended", count=deaths + 1)

    assert troubled("nothing").result()["log"] == ["before", "act", "after"]
    assert "a service is away" in deployment.worker.log
    assert troubled("nothing").result()["log"] == ["before", "act", "after"]


def test_a_cancelled_run_that_blocks_node_has_it_replaced(troubled, client):
    run = troubled("chatter")
    blocked = run.node()

    client.runs.cancel(run.thread_id, run.run_id, wait=True)

    eventually(lambda: not is_alive(blocked))
    assert client.runs.get(run.thread_id, run.run_id)["status"] == "interrupted"
    assert troubled("nothing").result()["log"] == ["before", "act", "after"]


def test_a_stopping_worker_hands_its_run_on_and_a_killed_one_takes_node_along(
    troubled, deployment, client
):
    run, old = troubled("hold"), deployment.worker
    first = run.node()
    old.terminate()
    deployment.worker = deployment.start_worker({"AGENTSERVER_WORKER_PROCESSES": 0})
    run.release()
    assert run.result()["log"] == ["before", "act", "after"]
    assert (len(run.lines("act")), old.wait()) == (1, 0)
    query = "SELECT cause FROM runs_transition WHERE run_id = %s AND status = 'pending' ORDER BY at"
    assert deployment.sql(query, [run.run_id])[1:] == [("shutdown",)]
    eventually(lambda: not is_alive(first))

    run = troubled("block")
    blocked = run.node()
    os.kill(deployment.worker.pid, signal.SIGKILL)

    eventually(lambda: not is_alive(blocked), 10)
    client.runs.cancel(run.thread_id, run.run_id)
    deployment.worker = deployment.start_worker()
