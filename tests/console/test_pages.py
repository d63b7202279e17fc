import html
import re
from uuid import uuid4

import pytest

from tests.console.support import Staff, add_staff, paused, say, words
from tests.harness import eventually

MARKUP = "<img src=x onerror=alert(1)>"


def links(response):
    return {html.unescape(url) for url in re.findall(r'href="(/[^"#]*)"', response.text)}


def test_every_linked_page_opens_escaped_and_without_secrets(deployment, client, staff):
    """Follows links from the dashboard, to two pages of each shape."""
    secret = {"configurable": {"openai_api_key": "config-secret", "tone": MARKUP}}
    assistant_id = client.assistants.create("asks", name=MARKUP, config=secret)["assistant_id"]
    client.assistants.update(assistant_id, description=MARKUP)
    thread_id = paused(client, assistant_id, say(MARKUP), metadata={MARKUP: MARKUP})
    client.crons.create(assistant_id, schedule="@yearly", input=say(MARKUP), config=secret)
    client.store.put_item([MARKUP], MARKUP, {MARKUP: MARKUP})
    waiting, shapes = ["/admin/", f"/admin/inbox/{thread_id}/"], []
    while waiting:
        path = waiting.pop()
        shape = re.sub(r"[0-9a-f-]{36}|\d+|=[^&]*", "", path)
        if shapes.count(shape) < 2:
            shapes.append(shape)
            response = staff("admin").http.get(deployment.url + path)
            gone = response.status_code == 404 and "page-head" in response.text
            assert response.status_code == 200 or gone, path  # Audit rows outlive their subjects.
            for hidden in (MARKUP, "config-secret", "users-own-secret"):
                assert hidden not in response.text, path
            forms = re.findall(
                r"(?s)<form[^>]* action=.*?</form>", response.text.split("<main")[-1]
            )
            if "/playground/" not in path:  # Its script sends the forms.
                assert all('name="opened"' in form for form in forms if '"post"' in form), path
            waiting += sorted(links(response))
    assert {"/admin/threads/thread//checkpoints/", "/admin/crons/cron//"} < {*shapes}


def test_a_thread_shows_its_conversation_steps_and_waiting_node(client, auditor):
    thread_id = paused(client, "support", say("Where is order 7?"))
    client.runs.wait(thread_id, "support", input=say("Refund order 7"))
    page = auditor.get(f"threads/thread/{thread_id}/")
    assert 'Tool call look_up_order { "order_id": 7 } tool · look_up_order Order 7' in words(page)
    assert re.findall(r'class="waiting">.*?>([\w.]+)</text>', page.text) == [
        "HumanInTheLoopMiddleware.after_model"
    ]
    steps = auditor.read(f"threads/thread/{thread_id}/checkpoints/")
    assert re.search(r"Step 3 · tools [^S]* messages 1 added tool · look_up_order", steps)


def test_a_huge_state_gives_a_small_page(client, auditor):
    messages = [f"message {number}." for number in range(250)] + ["x" * 3_000_000]
    thread_id = paused(client, "asks", {"messages": messages, "seen": ["y" * 100] * 20_000})
    for path in (f"threads/thread/{thread_id}/checkpoints/", f"inbox/{thread_id}/"):
        assert len(auditor.get(path).content) < 150_000
    page = auditor.read(f"threads/thread/{thread_id}/")
    assert len(page) < 100_000 and "151 earlier messages" in page and "more characters" in page
    assert "message 150." in auditor.read(f"threads/thread/{thread_id}/", before=151)


def test_undecodable_state_gives_a_page(deployment, client, auditor):
    thread_id = paused(client, "asks", say("hello there"))
    run_id = client.runs.list(thread_id)[0]["run_id"]
    lost = "aes:wQAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA"
    deployment.sql(
        "UPDATE runs_run SET kwargs = %s, private = %s WHERE run_id = %s", [lost, lost, run_id]
    )
    page = auditor.read(f"threads/thread/{thread_id}/")
    assert "cannot be decrypted" in page and "hello there" in page
    deployment.sql(
        'UPDATE threads_thread SET "values" = %s, interrupts = %s WHERE thread_id = %s',
        [lost, lost, thread_id],
    )
    assert "cannot be decrypted" in auditor.read(f"threads/thread/{thread_id}/")
    assert "cannot be decrypted" in auditor.read(f"threads/thread/{thread_id}/checkpoints/")
    assert "cannot be decrypted" in auditor.read(f"inbox/{thread_id}/", 503)
    assert "(cannot be decoded)" in auditor.read(f"runs/run/{run_id}/")
    assert "(cannot be decoded)" in auditor.read("inbox/")
    client.threads.delete(thread_id)


def test_the_dashboard_counts_what_its_links_list(client, auditor, thread_id):
    run = client.runs.create(thread_id, "support", input=say("hi"), after_seconds=3600)
    page = auditor.read("")
    assert re.search(r"runs due, and [1-9]\d* delayed", page) and "/ 10 on 1 live worker" in page
    assert run["run_id"] in auditor.get("runs/run/", status="pending").text
    client.runs.cancel(thread_id, run["run_id"])
    bars = eventually(lambda: [url for url in links(auditor.get("")) if "=interrupted&" in url])
    assert any(run["run_id"] in auditor.get(url.removeprefix("/admin/")).text for url in bars)
    eventually(lambda: re.search(r" interrupted [1-9]\d* rollback", auditor.read("")))


def test_the_store_is_browsed_by_namespace_and_paged(client, auditor):
    root = uuid4().hex
    for number in range(60):
        client.store.put_item([root, "odd" if number % 2 else "even"], f"k{number}", {"n": number})
    assert (
        len(re.findall(r"\bk\d+", auditor.read("store/storeitem/", namespace=f"{root}.odd"))) == 30
    )
    first = auditor.get("store/storeitem/", namespace=root)
    onward = html.unescape(re.search(r'rel="next" href="(.+?)"', first.text)[1])
    keys = re.findall(r"\bk\d+", words(first) + auditor.read(f"store/storeitem/{onward}"))
    assert keys == [f"k{number}" for number in reversed(range(60))]


def test_feedback_is_shown_with_its_run(http, client, auditor, thread_id):
    events = list(client.runs.stream(thread_id, "asks", input=say("hi"), feedback_keys=["helpful"]))
    run = events[0].data
    [urls] = [event.data for event in events if event.event == "feedback"]
    http.post(urls["helpful"], json={"score": 1, "comment": MARKUP}).raise_for_status()
    for path in (
        f"runs/run/{run['run_id']}/",
        f"threads/thread/{thread_id}/",
        "feedback/feedback/",
    ):
        assert MARKUP in auditor.read(path)


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("runs/run/?after=nonsense", 400),
        ("runs/run/?after=yesterday|7", 400),
        ("runs/run/?thread_id=7", 400),
        ("runs/transition/?after=2020-01-01|x", 400),
        ("crons/cron/?user_id=%00", 400),
        ("runs/run/nonsense/", 404),
        ("runs/workerprocess/%00/", 404),
        ("runs/transition/99999999999999999999999/", 404),
        ("interruptions/99999999999999999999999/", 404),
        ("interruptions/export.xml", 404),
        ("?span=forever", 200),
        ("core/apikey/", 403),
        ("auth/user/", 403),
    ],
)
def test_bad_addresses_are_refused(auditor, path, status):
    auditor.get(path, status)


def test_staff_in_no_group_see_nothing(deployment):
    add_staff(deployment, "nobody", "No such group")
    nobody = Staff(deployment, "nobody")
    assert "may not see runs" in nobody.read("")
    for path in ("inbox/", "threads/thread/", "interruptions/", "interruptions/export.csv"):
        nobody.get(path, 403)
        assert deployment.http().get(f"/admin/{path}").status_code == 302
