"""In this process, on a transaction that is rolled back."""

import io
import re
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest
from django.contrib.auth import authenticate
from django.contrib.auth.models import Group, User
from django.core.management import call_command
from django.db import transaction
from django.test import Client, override_settings
from django.urls import set_script_prefix
from django.utils import timezone

from agentserver.console import drawing, rollup, tasks
from agentserver.console.models import StaffAction
from agentserver.console.pages import dashboard
from runs.feedback.models import Feedback
from runs.models import Pause, Run, Transition
from threads.models import Thread


@pytest.fixture(autouse=True)
def undone():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


def ended(at, status="success"):
    ids = {name: uuid4() for name in ("run_id", "thread_id", "assistant_id")}
    return Transition.objects.create(at=at, status=status, attempt=1, **ids)


def test_tallies_take_in_late_commits_and_count_nothing_twice():
    noon = datetime(2100, 1, 1, 12, tzinfo=UTC)
    for seconds, status in ((-4000, "error"), (-10, "success"), (1, "success"), (1, "running")):
        ended(noon + timedelta(seconds=seconds), status)
    rollup.update(noon + timedelta(seconds=2))
    ended(noon - timedelta(seconds=1))
    rollup.update(noon + timedelta(seconds=12))
    ended(noon + timedelta(minutes=20))
    rollup.update(noon + timedelta(minutes=50))
    counts = [(bar.runs["success"], bar.runs["error"]) for bar in rollup.bars("24h", noon)]
    assert counts == [(0, 0)] * 21 + [(0, 1), (2, 0), (2, 0)]


@pytest.mark.parametrize(("days", "kept"), [(30, 1), (0, 2)])
def test_audit_rows_go_after_their_retention(days, kept):
    ages = [timezone.now() - timedelta(days=age) for age in (29, 31)]
    transitions = [ended(at).pk for at in ages]
    actions = [StaffAction.objects.create(at=at).pk for at in ages]
    with override_settings(AUDIT_RETENTION_DAYS=days):
        tasks.forget_what_is_old()
    assert Transition.objects.filter(pk__in=transitions).count() == kept
    assert StaffAction.objects.filter(pk__in=actions).count() == kept


@pytest.mark.parametrize(("days", "kept"), [(30, {"new", "old"}), (0, {"new", "old", "orphan"})])
def test_feedback_without_a_thread_goes_after_the_same_retention(days, kept):
    rows = Feedback.objects.filter(run_id=(run_id := uuid4()))
    for key, age, thread_id in (("new", 29, None), ("old", 31, uuid4()), ("orphan", 31, None)):
        Feedback.objects.create(run_id=run_id, thread_id=thread_id, key=key)
        rows.filter(key=key).update(created_at=timezone.now() - timedelta(days=age))
    with override_settings(AUDIT_RETENTION_DAYS=days):
        tasks.forget_what_is_old()
    assert set(rows.values_list("key", flat=True)) == kept


def test_auditors_only_view_and_operators_also_act():
    auditor, operator = (
        set(Group.objects.get(name=name).permissions.values_list("codename", flat=True))
        for name in ("Auditor", "Operator")
    )
    assert all(name.startswith("view_") for name in auditor) and "view_transition" in auditor
    by_hand = {"export_user", "erase_user"}
    assert operator >= auditor | {name for name, _ in StaffAction._meta.permissions} - by_hand
    assert not by_hand & operator
    assert not {"view_user", "change_user", "view_secret", "add_apikey"} & operator


def test_dev_makes_one_staff_user_with_a_password_of_its_own():
    User.objects.update(is_superuser=False)
    first, second = io.StringIO(), io.StringIO()
    call_command("preparedev", stdout=first)
    call_command("preparedev", stdout=second)
    password = first.getvalue().split()[-1]
    assert authenticate(username="admin", password=password).is_superuser
    assert "-m agentserver changepassword admin --config /" in second.getvalue()
    assert password not in second.getvalue()


@override_settings(STATIC_URL="/agents/static/", FORCE_SCRIPT_NAME="/agents")
def test_links_carry_the_mount_prefix():
    ended(timezone.now(), "interrupted")
    browser = Client()
    browser.force_login(User.objects.create_superuser(uuid4().hex))
    set_script_prefix("/agents")
    try:
        pages = [browser.get(f"/admin/{path}") for path in ("", "interruptions/", "inbox/")]
    finally:
        set_script_prefix("/")
    found = re.findall(r'(?:href|src|action)="(/[^/]*)', "".join(page.text for page in pages))
    assert set(found) == {"/agents"}


def test_a_graph_with_loops_is_drawn_without_overlaps():
    pairs = ["__start__ a", "a b", "a c", "b d", "c d", "d a", "c c", "a __end__", "alone b"]
    edges = [dict(zip(("source", "target"), pair.split(), strict=True)) for pair in pairs]
    names = sorted({name for pair in pairs for name in pair.split()})
    picture = drawing.layout({"nodes": [{"id": name} for name in names], "edges": edges}, ["c"])
    nodes = {node.label: node for node in picture.nodes}
    assert [nodes[name].row for name in ("start", "a", "b", "c", "d", "end")] == [0, 1, 2, 2, 3, 4]
    assert abs(nodes["b"].x - nodes["c"].x) > nodes["b"].width
    assert nodes["c"].kind == "waiting" and len(picture.edges) == len(pairs)


@pytest.mark.parametrize(("span", "width"), [("2h", 5), ("24h", 60)])
def test_the_short_charts_run_on_across_midnight(span, width):
    midnight = datetime(2101, 1, 1, tzinfo=UTC)
    for seconds in (-1, 0, 1):
        ended(midnight + timedelta(seconds=seconds))
        rollup.update(midnight + timedelta(seconds=seconds))
    *_, before, after = rollup.bars(span, midnight + timedelta(minutes=1))
    assert (before.start, before.end) == (midnight - timedelta(minutes=width), after.start)
    assert (before.runs["success"], after.runs["success"]) == (1, 2)


def test_the_oldest_wait_leaves_out_delays_pauses_and_earlier_attempts():
    Thread.with_discarded.update(ready_at=None)
    now = timezone.now()
    Pause.objects.create(kind="graph", name="held")
    for graph, due, requeued in (("a", 600, -900), ("held", -800, -800), ("a", -700, -30)):
        due_at, updated_at = (now + timedelta(seconds=each) for each in (due, requeued))
        times = {"created_at": updated_at, "updated_at": updated_at}
        thread = Thread.objects.create(
            **times, state_updated_at=now, ready_at=due_at, next_graph=graph, next_run_id=uuid4()
        )
        ids = {"run_id": thread.next_run_id, "assistant_id": uuid4(), "assistant_version": 1}
        Run.objects.create(**times, **ids, thread=thread, due_at=due_at)
    assert dashboard._longest_wait(now).value == "30.0 s"
