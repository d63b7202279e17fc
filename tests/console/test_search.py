"""The search box. tests/browser walks through it as support staff do."""

import re
from uuid import uuid4

import pytest

from agentserver.console.search import words
from tests.console.support import CONFIG, Staff, add_staff, paused, say
from tests.harness import Deployment, eventually

THREADS, RUNS, TRAIL = "threads/thread/", "runs/run/", "runs/transition/"


def found(staff, path, text, of="threads/thread", **query):
    """The ids that the rows of a list link to."""
    rows = staff.get(path, q=text, **query).text.partition("<tbody")[2]
    return set(re.findall(rf'href="/admin/{of}/([0-9a-f-]{{36}})/', rows))


@pytest.fixture(scope="module")
def customers(deployment, staff):
    """Three threads that wait for an answer, by their user's number."""
    said = {
        57: "My Purple  Téapot leaks. 紫色的茶壶坏了",
        570: "A teapot, purple",
        5: "It is purple",
    }
    made = {}
    for number, text in said.items():
        client = deployment.client(headers={"x-user": f"Cust-{number}"})
        metadata = {"ticket": {"id": f"ZD-50{number}"}, "api_key": "swordfish"}
        thread_id = client.threads.create(metadata=metadata)["thread_id"]
        given = {"messages": [text, "teapot " + "and so on. " * 2000]}
        client.runs.wait(thread_id, "asks", input=given, metadata={"order": 987_000 + number})
        made[number] = thread_id, client.runs.list(thread_id)[0]["run_id"]
    for thread_id, _ in made.values():
        eventually(lambda: thread_id in found(staff("audrey"), THREADS, "and so on"))  # noqa: B023
    return made


@pytest.mark.parametrize("path", [THREADS, RUNS, TRAIL, "inbox/"])
def test_each_list_takes_a_user_a_ticket_a_phrase_or_any_id(auditor, customers, path):
    thread_id, run_id = customers[57]
    ids = (thread_id, run_id, thread_id[-8:], run_id[-8:].upper(), f" {thread_id.upper()} ")
    for text in ("cust-57", "zd-5057", "987057", '"purple teapot"', "茶壶", *ids):
        assert found(auditor, path, text) == {thread_id}, text
    for text in ("swordfish", "cust-5757", "' | ! :* \\", "%", "0" * 8, str(uuid4())):
        assert not found(auditor, path, text), text
    auditor.get(path, 400, q="\0")


def test_other_filters_apply_too(auditor, customers):
    assert found(auditor, THREADS, "cust-57", status="interrupted") == {customers[57][0]}
    assert not found(auditor, THREADS, "cust-57", status="idle")


def test_words_are_not_searched_for_staff_who_may_not_see_threads(deployment, customers):
    add_staff(deployment, "tracy", "no group")
    deployment.sql(
        """INSERT INTO auth_user_user_permissions (user_id, permission_id)
           SELECT u.id, p.id FROM auth_user u, auth_permission p
           WHERE username = 'tracy' AND codename IN ('view_run', 'view_transition')"""
    )
    tracy = Staff(deployment, "tracy")
    for path in (RUNS, TRAIL):
        assert found(tracy, path, "cust-57") == {customers[57][0]}
        assert not found(tracy, path, "purple teapot")
    assert "only ids and users were searched" in tracy.read("interruptions/", q="purple teapot")


def test_a_crons_id_finds_the_trail_of_its_stateless_runs(deployment, client, auditor):
    cron_id = client.crons.create("is_odd", schedule="@yearly", input=1)["cron_id"]
    deployment.sql("UPDATE crons_cron SET next_run_date = now() WHERE cron_id = %s", [cron_id])
    fired = "SELECT last_run_id::text FROM crons_cron WHERE cron_id = %s"
    run_id = eventually(lambda: deployment.sql(fired, [cron_id])[0][0])
    assert found(auditor, TRAIL, cron_id[-8:], of="runs/run") == {run_id}
    client.crons.delete(cron_id)
    assert found(auditor, TRAIL, cron_id, of="runs/run") == {run_id}


def test_an_assistants_short_id_finds_it_and_its_threads(client, auditor):
    assistant_id = client.assistants.create("asks")["assistant_id"]
    thread_id = paused(client, assistant_id, say("hello"))
    assert eventually(lambda: found(auditor, THREADS, assistant_id[-8:])) == {thread_id}
    assert "That is the id of the assistant" in auditor.read(THREADS, q=assistant_id[-8:])


def test_the_index_follows_edits_and_the_trail_outlives_the_thread(deployment, auditor):
    client = deployment.client(headers={"x-user": "Gone-User"})
    first = {"role": "user", "content": "amber kettle", "id": "1"}
    thread_id = paused(client, "agent", {"messages": [first]})
    run_id = client.runs.create(thread_id, "agent", input=say("x"), after_seconds=999)["run_id"]
    client.runs.cancel(thread_id, run_id)
    eventually(lambda: found(auditor, THREADS, "amber kettle"))
    client.threads.update_state(thread_id, {"messages": [first | {"content": "jade kettle"}]})
    eventually(lambda: found(auditor, THREADS, "jade kettle"))
    assert not found(auditor, THREADS, "amber kettle")

    client.threads.delete(thread_id)
    kept = "SELECT 1 FROM console_search_threadpassage WHERE subject_id = %s"
    assert not deployment.sql(kept, [thread_id])
    for text in ("gone-user", thread_id[-8:], run_id[-8:], run_id):
        assert found(auditor, TRAIL, text) == {thread_id}, text
        assert found(auditor, "interruptions/", text, of="runs/run") == {run_id}, text
    assert run_id in auditor.get("interruptions/", user_id="GONE-USER").text


def test_the_store_is_searched_and_shows_values(deployment, client, auditor):
    client.store.put_item(["users", "Cust-57"], "tastes", {"likes": ["Earl Grey tea"]})
    client.store.put_item(["users", "Cust-570"], "habits", {"notes": "grey earl " * 30 + "end"})
    eventually(lambda: "habits" in auditor.read("store/storeitem/", q="cust-570"))
    for text in ("cust-57", "earl grey tea", "TASTES"):
        page = auditor.read("store/storeitem/", q=text)
        assert '{"likes": ["Earl Grey tea"]}' in page and "habits" not in page


def test_a_word_that_very_many_rows_have_is_paged(deployment, client, auditor):
    deployment.sql(
        """INSERT INTO store_item (id, namespace, path, key, value, created_at, updated_at)
           SELECT gen_random_uuid(), '{many}', 'many.', 'n' || n, '{"is": "commonplace"}', now(),
               now() - n * interval '1 ms' FROM generate_series(1, 1100) n"""
    )
    eventually(lambda: "commonplace" in auditor.read("store/storeitem/", q="n1100"))
    keys = re.findall(r"\bn\d+", auditor.read("store/storeitem/", q="commonplace"))
    assert keys == [f"n{number}" for number in range(1, 51)]
    deployment.sql("DELETE FROM store_item WHERE path = 'many.'")


def test_a_phrase_is_found_anywhere_in_a_long_repetitive_text(deployment):
    text = " ".join(f"id {number}" for number in range(3000))
    has = "SELECT bool_or(words @@ %s::tsquery) FROM unnest(%s::text[]::tsvector[]) words"
    vectors = list(words.vectors([text]))
    for number in (0, 253, 254, 255, 2998):
        assert deployment.sql(has, [words.phrase(f"id {number} id {number + 1}"), vectors])[0][0]


def test_a_new_message_leaves_earlier_passages_alone():
    texts = [f"message {number} " * 50 for number in range(400)]
    before, after = (list(words.passages(each)) for each in (texts[:-1], texts))
    assert len(before) > 5 and before[:-1] == after[: len(before) - 1]


def test_turning_encryption_on_takes_the_messages_out_of_the_index():
    with Deployment(CONFIG) as deployment:
        add_staff(deployment, "audrey", "Auditor")
        api, scheduler = deployment.start_api(wait=False), deployment.start_scheduler(wait=False)
        api.wait_until_ready()
        steps = [{"updates": [{"values": say("purple teapot"), "as_node": "ask"}]}]
        made = deployment.client().threads.create(
            graph_id="asks", metadata={"ticket": "ZD-1"}, supersteps=steps
        )
        indexed = "SELECT words::text FROM console_search_threadpassage WHERE words @@ %s::tsquery"
        eventually(lambda: deployment.sql(indexed, ["teapot"]))
        api.kill(), scheduler.kill()

        deployment.env["LANGGRAPH_AES_KEY"] = "k" * 32
        api, scheduler = deployment.start_api(wait=False), deployment.start_scheduler(wait=False)
        eventually(lambda: not deployment.sql(indexed, ["teapot"]))
        api.wait_until_ready()
        auditor = Staff(deployment, "audrey")
        assert eventually(lambda: found(auditor, THREADS, "zd-1")) == {made["thread_id"]}
        assert not found(auditor, THREADS, "purple teapot")
        assert "are encrypted, so only ids" in auditor.read(THREADS, q="purple teapot")
