import re

from tests.console.support import Staff, add_staff, say, words
from tests.harness import eventually


def test_staff_see_the_node_and_their_own_frames_first(start, auditor, http):
    turn = start("nested", "weather Nowhere").join()
    error = {"error": "LookupError", "message": "<b>Nowhere</b> is on no map"}
    failed = [step for step in turn.steps() if step["status"] == "error"]
    assert [(step["name"], step["error"]) for step in failed] == [
        (name, error) for name in ("research", "tools", "forecast")
    ]
    response = auditor.get(f"run_steps/failure/{turn.run_id}/")
    page = words(response)
    assert "<b>Nowhere" not in response.text
    assert f"LookupError in node research/tools {error['message']} look_up " in page
    first = page.partition("frames, innermost first")[0]
    assert re.findall(r"(\w+) \S+/(\w+\.py), line", first) == [
        ("look_up", "shapes.py"),
        ("forecast", "shapes.py"),
    ]
    assert "langgraph" in page and "Caused by JSONDecodeError" in page
    assert turn.run_id[-8:] in auditor.read("run_steps/failure/", node="research/tools")
    assert turn.run_id[-8:] not in auditor.read("run_steps/failure/", kind="KeyError")

    thread = f"/threads/{turn.thread_id}"
    of_run = (f"{turn.path}{way}" for way in ("", "/steps", "/usage", "/join", "/stream"))
    for path in (*of_run, thread, f"{thread}/state"):
        assert "shapes.py" not in http.get(path).raise_for_status().text


def test_a_crons_error_outlives_its_thread(deployment, client, auditor):
    cron = client.crons.create("agent", schedule="* * * * * *", input=say("weather Nowhere"))
    failures = "SELECT run_id FROM run_steps_failure WHERE cron_id = %s"
    eventually(lambda: deployment.sql(failures, [cron["cron_id"]]))
    client.crons.update(cron["cron_id"], enabled=False)
    last = "SELECT last_run_id FROM crons_cron WHERE cron_id = %s"
    ((run_id,),) = deployment.sql(last, [cron["cron_id"]])

    def is_swept():
        deployment.sql("UPDATE threads_thread SET expires_at = now() WHERE discarded")
        return not deployment.sql("SELECT 1 FROM runs_run WHERE run_id = %s", [run_id])

    eventually(is_swept)
    for path in (f"runs/run/{run_id}/", f"crons/cron/{cron['cron_id']}/"):
        assert "LookupError in node tools <b>Nowhere</b> is on no map look_up" in auditor.read(path)


def test_failures_need_their_own_permission(deployment):
    add_staff(deployment, "nina", "No such group")
    Staff(deployment, "nina").get("run_steps/failure/", expect=403)
