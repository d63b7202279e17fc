"""The deployment that the admin's tests share, with or without a browser."""

import html
import re

import pytest
from django.contrib.auth.hashers import PBKDF2PasswordHasher

from tests.harness import ROOT, Deployment, eventually

CONFIG = ROOT / "tests/browser/app/langgraph.json"
PASSWORD = "only for these tests"
STAFF = {"admin": None, "olivia": "Operator", "omar": "Operator", "audrey": "Auditor"}


@pytest.fixture(scope="session")
def admin_deployment():
    with Deployment(CONFIG) as deployment:
        for name, group in STAFF.items():
            add_staff(deployment, name, group)
        deployment.start()
        yield deployment


def add_staff(deployment, name, group):
    deployment.sql(
        """INSERT INTO auth_user (username, password, is_superuser, is_staff, is_active,
                                  first_name, last_name, email, date_joined)
           VALUES (%s, %s, %s, true, true, '', '', '', now())""",
        [name, PBKDF2PasswordHasher().encode(PASSWORD, "salt", iterations=1), group is None],
    )
    deployment.sql(
        """INSERT INTO auth_user_groups (user_id, group_id)
           SELECT u.id, g.id FROM auth_user u, auth_group g WHERE username = %s AND g.name = %s""",
        [name, group],
    )


class Staff:
    """A signed-in staff member, over plain HTTP."""

    def __init__(self, deployment, name, prefix=""):
        self.http = deployment.http(f"{deployment.url}{prefix}/admin/", follow_redirects=True)
        self.get("login/")
        self.post("login/", username=name, password=PASSWORD, next=f"{prefix}/admin/")

    def get(self, path, expect=200, **query):
        return _checked(self.http.get(path, params=query or None), expect)

    def post(self, path, expect=200, **form):
        form["csrfmiddlewaretoken"] = self.http.cookies["csrftoken"]
        return _checked(self.http.post(path, data=form), expect)

    def read(self, path, expect=200, **query):
        return words(self.get(path, expect, **query))


def _checked(response, status):
    assert response.status_code == status, words(response)
    return response


def words(response):
    """The text of a page's main part."""
    main = response.text.partition("<main")[2] or response.text
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", main)).split())


def a_minute_passes(deployment):
    """So that the next post is no double click."""
    deployment.sql("UPDATE console_receipt SET at = at - interval '1 minute'")


def say(text):
    return {"messages": [{"role": "user", "content": text}]}


def paused(client, graph, given, **options):
    """A new thread on which a run has come to rest."""
    thread_id = client.threads.create()["thread_id"]
    client.runs.wait(thread_id, graph, input=given, **options)
    return thread_id


def stuck_in_a_tool(client, assistant="support"):
    """A new thread, and its run, whose tool call never ends."""
    thread_id = client.threads.create()["thread_id"]
    run = client.runs.create(thread_id, assistant, input=say("Where is order 0?"))
    eventually(lambda: client.threads.get_state(thread_id)["next"] == ["tools"])
    return thread_id, run["run_id"]


def at_rest(client, thread_id):
    eventually(lambda: client.threads.get(thread_id)["status"] != "busy")
    return client.threads.get(thread_id)


def stop_of(deployment, run_id):
    """The path of the page that explains why a run was stopped."""
    query = """SELECT id FROM runs_transition
               WHERE run_id = %s AND status IN ('interrupted', 'rollback')"""
    return f"interruptions/{eventually(lambda: deployment.sql(query, [run_id]))[0][0]}/"
