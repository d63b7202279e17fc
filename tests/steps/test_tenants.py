"""Several tenants on one server: their budgets, their reports, and what staff see of their runs."""

import csv
import io
import re
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import uuid4

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from rest_framework.exceptions import Throttled

from agentserver.console import amounts
from runs.queue import limits
from runs.steps import budgets
from runs.steps.models import UsageTotal
from tests.console.support import Staff, add_staff, say, words
from tests.console.test_inbox import answer
from tests.harness import Deployment, eventually


@pytest.fixture(scope="module")
def server(provider):
    env = {"MOCK_PROVIDER_URL": provider.url, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}
    with Deployment(Path(__file__).parent / "app/tenants.json", env=env) as started:
        add_staff(started, "olivia", "Operator")
        started.start()
        yield started


@pytest.fixture(scope="module")
def staff(server):
    return Staff(server, "olivia")


class User:
    def __init__(self, server, name, may=""):
        self.name, headers = name, {"x-user": name, "x-may": may}
        self.client, self.http = server.client(headers=headers), server.http(headers=headers)

    def run(self, model, text="hello", graph="agent", **options):
        """Run to the end, and give the run. A call to the model "dear" costs $0.70."""
        thread_id = self.client.threads.create()["thread_id"]
        given = {"input": say(text), "context": {"model": model}, **options}
        run = self.client.runs.create(thread_id, graph, **given)
        self.http.get(f"/threads/{thread_id}/runs/{run['run_id']}/join")
        return run

    def start(self, path="/runs", **options):
        return self.http.post(path, json={"assistant_id": "agent", "input": say("hi")}, **options)

    def usage(self, **query):
        return self.http.get("/runs/usage", params=query).raise_for_status().json()

    def sees(self, **query):
        return {row["user_id"] for row in self.usage(by="user_id", **query)["rows"]}


def spend(server, user, day, dollars, model="dear"):
    server.sql(
        """INSERT INTO run_steps_usagetotal (day, key, user_id, fairness_group, assistant_id,
               graph_id, model, provider, calls, unpriced_calls, unmeasured_calls, input_tokens,
               output_tokens, cached_tokens, reasoning_tokens, cost_usd)
           VALUES (%s, %s, %s, %s, %s, 'agent', %s, '', 1, 0, 0, 10, 5, 0, 0, %s)""",
        [day, uuid4(), user, user.partition("@")[2], uuid4(), model, dollars],
    )


def today():
    return datetime.now(UTC).date()


def assert_refused(reply):
    """Over a daily budget, and told when the next day begins."""
    midnight = datetime.combine(today() + timedelta(days=1), datetime.min.time(), UTC)
    assert reply.status_code == 429, reply.text
    assert f"It resets at {midnight:%Y-%m-%d}T00:00:00Z." in reply.text
    wait = (midnight - datetime.now(UTC)).total_seconds()
    assert int(reply.headers["retry-after"]) == pytest.approx(wait, abs=30)


# Budgets


def test_a_group_over_its_budget_is_refused_on_every_way_in(server):
    ann, bob = User(server, "ann@thrifty"), User(server, "bob@thrifty")
    thread_id, key = ann.run("dear")["thread_id"], {"idempotency-key": "first"}
    accepted = ann.start(headers=key).json()
    bob.run("dear")
    assistant_id, run = accepted["assistant_id"], {"assistant_id": "agent", "input": say("hi")}
    text = {"role": "user", "messageId": "1", "parts": [{"kind": "text", "text": "hi"}]}
    rpc = {"jsonrpc": "2.0", "id": 1}

    for path in ("/runs", "/runs/wait", "/runs/stream", f"/threads/{thread_id}/runs"):
        assert_refused(ann.start(path))
    for path, body in {
        "/runs/batch": [run, run],
        "/invocations": {"message": "hi"},
        f"/threads/{thread_id}/commands": {"id": 1, "method": "run.start", "params": run},
        f"/a2a/{assistant_id}": rpc | {"method": "message/send", "params": {"message": text}},
        "/mcp": rpc | {"method": "tools/call", "params": {"name": "agent", "arguments": say("hi")}},
    }.items():
        assert_refused(ann.http.post(path, json=body))

    assert "'thrifty' has used up its budget (max_cost_usd_per_day is 1)" in ann.start().text
    assert len(ann.client.runs.list(thread_id)) == 1
    assert ann.start(headers=key).json()["run_id"] == accepted["run_id"]
    assert User(server, "cy@other").start().status_code == 200

    ann.client.crons.create("agent", schedule="0 0 1 1 *", input=say("hi"))
    server.sql("UPDATE crons_cron SET next_run_date = now()")
    failed = eventually(lambda: ann.http.post("/runs/crons/search").json()[0]["last_error"])
    assert "has used up its budget" in failed


def test_staff_start_no_run_for_a_group_over_its_budget(server, staff):
    ann = User(server, "ann@broke")
    failed, asking = (ann.run("home-made", f"weather {city}") for city in ("Nowhere", "Private"))
    cron = ann.client.crons.create("agent", schedule="0 0 1 1 *", input=say("hi"))
    for user in (ann.name, "@default"):
        spend(server, user, today(), 1)
    ((before,),) = server.sql("SELECT count(*) FROM runs_run")

    for path in (f"runs/{failed['run_id']}/retry/", f"crons/{cron['cron_id']}/fire/"):
        assert "The group 'broke' has used up its budget" in words(staff.post(path))
    assert "has used up its budget" in answer(staff, asking["thread_id"], text='"yes"')
    sent = staff.post("playground/send/", 429, assistant="agent", message="hi", config="{}")
    assert "The group 'default' has used up its budget" in sent.text
    assert server.sql("SELECT count(*) FROM runs_run") == [(before,)]
    server.sql("DELETE FROM run_steps_usagetotal WHERE user_id = '@default'")


def test_an_accepted_run_goes_on_but_can_start_no_child(server, staff):
    ann = User(server, "ann@poor")
    run = ann.run("dear", "weather Oslo", "parent")

    assert "has used up its budget" in ann.client.threads.get(run["thread_id"])["error"]["message"]
    assert ann.usage()["total"]["calls"] == 1
    assert "max_cost_usd_per_day $0.70 of $0.50 used up" in staff.read("usage/")


def test_a_model_with_no_price_counts_only_towards_tokens(server):
    ann = User(server, "ann@terse")
    ann.run("home-made"), ann.run("home-made")

    assert_refused(reply := ann.start())
    assert "max_tokens_per_day is 36" in reply.text


def test_null_lifts_a_budget_that_others_have(server):
    for user in ("ann@rich", "ann@ordinary"):
        spend(server, user, today(), 100)

    assert User(server, "ann@rich").start().status_code == 200
    assert "max_cost_usd_per_month is 100" in User(server, "ann@ordinary").start().text


@pytest.mark.parametrize(
    ("now", "resets"),
    [
        ("2031-12-30T23:59:59", "2032-01-01"),  # Both are used up, and the later one counts.
        ("2031-12-31T00:00:00", "2032-01-01"),
        ("2032-01-01T00:00:00", None),
        ("2032-02-28T12:00:00", "2032-02-29"),
    ],
)
def test_days_and_months_begin_in_utc(monkeypatch, now, resets):
    most = {"max_cost_usd_per_day": 6, "max_cost_usd_per_month": 10}
    monkeypatch.setattr(limits, "config", lambda: limits.Limits(group=most))
    group, now = uuid4().hex, datetime.fromisoformat(now).replace(tzinfo=UTC)
    counts = {each.name: 0 for each in UsageTotal._meta.fields if each.name[-1] == "s"}
    for day, cost in [("2031-12-01", 4), ("2031-12-30", 6), ("2032-02-28", 6)]:
        ids = {"key": uuid4(), "assistant_id": uuid4(), "fairness_group": group}
        UsageTotal.objects.create(day=day, cost_usd=cost, **ids, **counts)

    if resets:
        with pytest.raises(Throttled, match=f"resets at {resets}T00:00:00Z") as refusal:
            budgets.check([group], now)
        assert now + timedelta(seconds=refusal.value.wait) == datetime.fromisoformat(
            f"{resets}T00Z"
        )
    else:
        budgets.check([group], now)


def test_a_group_without_a_budget_costs_no_statement(monkeypatch):
    named = {"other": {"max_tokens_per_day": 1}}
    monkeypatch.setattr(limits, "config", lambda: limits.Limits(groups=named))
    with CaptureQueriesContext(connection) as queries:
        budgets.check(["acme"], datetime.now(UTC))
    assert len(queries) == 0


# Reports


@pytest.fixture(scope="module")
def acme(server, provider):
    """Two users of one tenant, whose threads are gone, and one of another."""
    ann, bob = User(server, "ann@acme"), User(server, "=<b>bob@acme")
    for user, model in [(ann, "openai_chat"), (ann, "anthropic"), (bob, "home-made")]:
        user.client.threads.delete(user.run(model, "weather Oslo")["thread_id"])
    User(server, "zed@zenith").run("dear")
    return ann, bob


def test_a_report_sums_what_the_providers_served(acme):
    ann, bob = acme
    report = ann.usage(by="day,model")

    # Each made two calls, of 11 tokens in and 7 out.
    assert [(r["day"], r["model"], r["input_tokens"], r["cost_usd"]) for r in report["rows"]] == [
        (str(today()), "claude-sonnet-4-5", 22, pytest.approx((22 * 3 + 14 * 15) / 1e6)),
        (str(today()), "gpt-5", 22, pytest.approx((22 * 1.25 + 14 * 10) / 1e6)),
    ]
    assert (report["total"]["calls"], report["total"]["output_tokens"]) == (4, 28)
    first, second = (ann.usage(by="model", limit=1, offset=n) for n in (0, 1))
    assert (first["next_offset"], second["next_offset"]) == (1, None)
    assert second["rows"][0]["model"] == "gpt-5" and second["total"] == report["total"]
    assert ann.usage(by="month", model="gpt-5")["rows"][0]["month"] == str(today().replace(day=1))
    assert ann.usage(until=str(today() - timedelta(days=1)))["rows"] == []
    assert ann.usage(assistant_id="agent")["total"] == report["total"]
    assert ann.usage(assistant_id="nested")["rows"] == []
    unpriced = bob.usage()["total"]
    assert (unpriced["cost_usd"], unpriced["unpriced_calls"]) == (None, 2)


def test_a_user_sees_only_their_own_usage_unless_permitted(server, acme):
    ann, bob = acme
    manager = User(server, "meg@acme", may="usage:group:acme")
    everything = User(server, "root@hq", may="usage:all")

    assert ann.sees() == ann.sees(fairness_group="acme") == {ann.name}
    assert ann.sees(fairness_group="zenith") == set()
    assert ann.http.get("/runs/usage", params={"user_id": bob.name}).status_code == 403
    assert manager.sees() == {ann.name, bob.name}
    assert manager.usage(user_id="zed@zenith")["total"]["calls"] == 0
    assert everything.sees() >= {ann.name, bob.name, "zed@zenith"}
    assert User(server, ann.name, may="nothing").http.get("/runs/usage").status_code == 403


def test_a_childs_calls_belong_to_its_parents_user_and_group(server):
    ann = User(server, "ann@family")
    ann.run("home-made", "weather Oslo", "parent")
    rows = ann.usage(by="fairness_group,graph_id")["rows"]
    found = {(row["fairness_group"], row["graph_id"], row["calls"]) for row in rows}
    assert found == {("family", "parent", 2), ("family", "agent", 2)}


def test_a_user_cannot_read_an_error_that_the_graph_handled(server, staff):
    def errors(user, run):
        steps = user.http.get(f"/threads/{run['thread_id']}/runs/{run['run_id']}/steps")
        return [step["error"] for step in steps.raise_for_status().json() if step["error"]]

    ann = User(server, "ann@pages")
    handled = ann.run("openai_chat", graph="structured")
    assert errors(ann, handled) == [{"error": "ValidationError", "message": None}]
    assert "ValidationError: 1 validation error for Verdict" in words(run_page(staff, handled))
    fatal = {"error": "LookupError", "message": "<b>Nowhere</b> is on no map"}
    assert errors(ann, ann.run("home-made", "weather Nowhere")) == [fatal, fatal]


@pytest.mark.parametrize(
    "query",
    [{"by": "colour"}, {"since": "03/04/2026"}, {"since": "2026-02-02", "until": "2026-02-01"}],
)
def test_a_bad_report_is_refused_by_name(acme, staff, query):
    reply = acme[0].http.get("/runs/usage", params=query)
    assert reply.status_code == 422 and reply.json()["detail"].startswith(next(iter(query)))
    staff.get("usage/", 400, **query)


def test_staff_see_usage_and_download_it(server, acme, staff):
    page = staff.get("usage/", fairness_group="acme", by="user_id")
    assert "ann@acme 4 44 0 28 0 $0.000444" in words(page)
    assert "=<b>bob@acme 2 22 0 14 0 no price" in words(page) and "<b>bob" not in page.text
    assert "The cost leaves out 2 calls with no price." in words(page)

    def download(**query):
        text = staff.get("usage/export.csv", fairness_group="acme", **query).text.lstrip("\ufeff")
        return {(row["user_id"], row["cost_usd"]) for row in csv.DictReader(io.StringIO(text))}

    bob = ("'=<b>bob@acme", "")
    assert download(by="user_id") == {("ann@acme", "0.0004435"), bob}
    assert download(full="") == {("ann@acme", "0.000276"), ("ann@acme", "0.0001675"), bob}
    assert server.sql("SELECT 1 FROM console_staffaction WHERE subject = 'Usage'")
    for extreme in (date.min, date.max):
        assert "No model call matches." in staff.read("usage/", since=extreme, until=extreme)


def test_tokens_and_cost_are_in_the_metrics(server, acme):
    def figure(name, *labels):
        lines = server.http().get("/metrics").text.splitlines()
        found = [x for x in lines if x.startswith(f"lg_api_{name}") and all(y in x for y in labels)]
        return found and float(found[0].split()[-1])

    claude = 'model="claude-sonnet-4-5"'
    eventually(lambda: figure("model_tokens_total", claude, 'type="input"') == 22)
    assert figure("model_cost_usd_total", claude) == pytest.approx(0.000276)
    eventually(lambda: figure("model_calls_total", 'model="home-made"', 'priced="false"'))
    assert not figure("model_cost_usd_total", 'model="home-made"')


@pytest.mark.parametrize(
    ("cost", "text"),
    [(0, "$0.00"), (1234.567, "$1,234.57"), (0.7, "$0.70"), (Decimal("1E-9"), "< $0.000001")],
)
def test_a_small_cost_is_not_rounded_to_nothing(cost, text):
    assert amounts.dollars(cost) == text


# The run's page


def outline(page):
    """Each row of the waterfall, as its depth and the start of its text."""
    rows = re.findall(r"--depth: (\d+).*?<td>(.*?)</td>", page.text, re.S)
    return [(int(depth), *re.sub("<[^>]*>", "", cell).split()[:2]) for depth, cell in rows]


def tool_pages(staff, run):
    links = re.findall(r'href="/admin/(runs/[^/]+/steps/[^"]+)"', run_page(staff, run).text)
    return [staff.read(link) for link in links]


def run_page(staff, run, **query):
    return staff.get(f"runs/run/{run['run_id']}/", **query)


def test_a_child_run_is_drawn_in_the_tool_that_started_it(server, staff):
    page = run_page(staff, User(server, "ann@pages").run("dear", "weather Oslo", "parent"))

    assert outline(page) == [
        *[(0, "node", "model"), (1, "model", "dear")],
        *[(0, "node", "tools"), (1, "tool", "forecast"), (2, "run", "agent")],
        *[(0, "node", "model"), (1, "model", "dear")],
    ]
    assert "22 in · 14 out · $1.40" in words(page) and "dear 2 22 0 14 0 $1.40" in words(page)


@pytest.mark.parametrize(
    ("graph", "durability"),
    [
        ("agent", "async"),
        ("agent", "exit"),
        ("nested", "async"),
        ("nested", "exit"),
        ("delegating", "async"),
    ],
)
def test_a_tool_step_leads_to_its_own_arguments_and_result(server, staff, graph, durability):
    ann = User(server, "ann@pages")
    run = ann.run("openai_chat", "weather Oslo Lima", graph, durability=durability)

    shown = [
        re.search(r'"city": "(\w+)".* Result .*rain in (\w+)', x) for x in tool_pages(staff, run)
    ]
    cities = ["Lima", "Oslo"] * (2 if graph == "delegating" else 1)
    assert sorted(each.groups() for each in shown) == sorted(zip(cities, cities, strict=True))


def test_a_tool_step_says_what_the_checkpoints_lack(server, staff):
    ann = User(server, "ann@pages")
    (by_hand,) = tool_pages(staff, ann.run("home-made", graph="by_hand"))
    assert "no checkpoint has its arguments" in by_hand and "3 of them" in by_hand

    # A subgraph that gets to its end stores nothing under this durability.
    outer, inner = tool_pages(
        staff, ann.run("home-made", "weather Oslo", "delegating", durability="exit")
    )
    assert '"city": "Oslo"' in outer and "No stored checkpoint has this call." in inner

    run = ann.run("home-made", "weather Oslo")
    emptied = {"messages": [{"type": "remove", "id": "__remove_all__", "content": ""}]}
    ann.client.threads.update_state(run["thread_id"], emptied, as_node="__start__")
    ann.client.threads.prune([run["thread_id"]], strategy="keep_latest")
    assert "No stored checkpoint has this call." in tool_pages(staff, run)[0]
    staff.get(f"runs/{run['run_id']}/steps/1/1/", 404)


def test_a_failure_is_on_its_runs_page_and_ranked_on_the_dashboard(server, staff):
    ann = User(server, "ann@pages")
    *_, run = [ann.run("home-made", "weather Nowhere", "nested") for _ in range(3)]
    server.sql(
        "UPDATE run_steps_failure SET at = at - interval '25 hours' WHERE run_id = %s",
        [run["run_id"]],
    )

    page = run_page(staff, run)
    assert re.search(r"LookupError in node research/tools .*? look_up \S+shapes.py", words(page))
    assert "<b>Nowhere" not in page.text
    assert "Kind Node Runs Latest LookupError research/tools 2 " in staff.read("")


def test_the_playground_keeps_a_stopped_answer_and_marks_it(server, staff):
    config = '{"configurable": {"model": "openai_responses"}}'
    sent = staff.post("playground/send/", assistant="agent", message="Once upon ~", config=config)
    chat = sent.json()["url"].removeprefix("/admin/")
    ((run_id,),) = server.sql(
        "SELECT run_id FROM runs_run WHERE thread_id = %s", [chat.split("/")[1]]
    )
    with staff.http.stream("GET", f"{chat}runs/{run_id}/") as stream:
        next(line for line in stream.iter_lines() if '"upon "' in line)
    staff.post(f"{chat}stop/")

    eventually(lambda: "assistant stopped You said: Once upon" in staff.read(chat))


def test_each_part_needs_its_own_permission(server):
    run = User(server, "ann@pages").run("dear", "weather Nowhere")
    add_staff(server, "rudy", "no group")
    server.sql(
        """INSERT INTO auth_user_user_permissions (user_id, permission_id)
           SELECT u.id, p.id FROM auth_user u, auth_permission p
           WHERE username = 'rudy' AND codename = 'view_run'"""
    )
    rudy = Staff(server, "rudy")

    page = run_page(rudy, run)
    assert (1, "tool", "forecast") in outline(page) and tool_pages(rudy, run) == []
    assert "$" not in words(page) and "shapes.py" not in page.text
    assert "Errors in the last" not in rudy.read("")
    for path in ("usage/", "usage/export.csv", f"runs/{run['run_id']}/steps/1/4/"):
        rudy.get(path, 403)


def test_a_long_run_is_paged_and_keeps_its_tree(server, staff):
    run = User(server, "ann@pages").run("home-made")
    server.sql(
        """INSERT INTO run_steps_step (run_id, attempt, number, parent, kind, name, status,
               started_at)
           SELECT %s, 1, n, 1, 'node', 'n' || n, CASE n WHEN 7000 THEN 'error' ELSE 'running' END,
                  now() + n * interval '1 ms'
           FROM generate_series(3, 10000) n""",
        [run["run_id"]],
    )

    first, last = run_page(staff, run), run_page(staff, run, steps=999)
    assert len(outline(first)) == 250 and "1 to 250 of 10,000" in words(first)
    assert '?steps=28#step-1-7000">Last failed step' in first.text
    assert outline(last)[:2] == [(0, "node", "model"), (1, "node", "n9751")]
    assert "n10000 interrupted" in words(last)
    assert outline(run_page(staff, run, steps="²")) == outline(first)
