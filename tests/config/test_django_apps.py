"""A project with Django apps of its own, as docs/django.md describes."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.console.support import Staff, add_staff
from tests.harness import ROOT, Deployment, eventually, scratch_dir
from tests.harness.dev import Dev

ON_OURS = "from agentserver.settings import *\n"
PROBES = """
import os
import threading

from django.db import connections
from langgraph.graph import START, StateGraph
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from shop.models import Order

# Kept, so that only closing them ends them, and not the garbage collector.
used = []


def backend(alias="default"):
    used.append(connections[alias])
    with connections[alias].cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()" if alias == "default" else "SELECT 7")
        return cursor.fetchone()[0]


def look(state):
    backends = [backend()]
    thread = threading.Thread(target=lambda: backends.append(backend()))
    thread.start()
    thread.join()
    return {"backends": backends, "other": backend("other")}


async def count(request):
    return JSONResponse(await Order.objects.acount())


def variables(state):
    return {name: os.environ.get(name) for name in state["names"]}


graph = StateGraph(dict).add_node(look).add_edge(START, "look")
environment = StateGraph(dict).add_node(variables).add_edge(START, "variables")
app = Starlette(routes=[Route("/orders", count)])
"""


def example(**changes):
    ignore = shutil.ignore_patterns(".*", "__pycache__")
    project = shutil.copytree(ROOT / "examples/django", scratch_dir() / "shop", ignore=ignore)
    (project / "probes.py").write_text(PROBES)
    config = json.loads((project / "langgraph.json").read_text()) | changes
    config["graphs"] |= {"look": "./probes.py:graph", "environment": "./probes.py:environment"}
    (project / "langgraph.json").write_text(json.dumps(config))
    return project


@pytest.fixture(scope="module")
def deployment():
    project = example(http={"app": "./probes.py:app"})
    with (project / "shop/settings.py").open("a") as settings:
        settings.write("DATABASES['other'] = {'ENGINE': 'django.db.backends.sqlite3', 'NAME': 'o'}")
    # A variable that is meant for another program does not hide the project's own.
    env = {"DJANGO_SETTINGS_MODULE": "another_site.settings"}
    with Deployment(project / "langgraph.json", env=env) as started:
        started.manage("migrate")
        for process in [started.start_api(wait=False), started.start_worker(wait=False)]:
            process.wait_until_ready()
        yield started


def order(client, item):
    return client.runs.wait(None, "orders", input={"item": item})


def test_a_graph_writes_rows_that_the_admin_shows(deployment):
    order_id = order(deployment.client(), "a teapot")["order_id"]
    rows = deployment.sql("SELECT item, confirmed FROM shop_order WHERE id = %s", [order_id])
    assert rows == [("a teapot", True)]

    add_staff(deployment, "admin", None)
    add_staff(deployment, "audrey", "Auditor")
    admin = Staff(deployment, "admin")
    assert "<summary>Shop</summary>" in admin.get("").text
    assert "a teapot" in admin.read("shop/order/")
    admin.post(f"shop/order/{order_id}/change/", item="a kettle")
    assert deployment.sql("SELECT item FROM shop_order WHERE id = %s", [order_id]) == [
        ("a kettle",)
    ]
    Staff(deployment, "audrey").get("shop/order/", expect=403)


def test_nodes_and_their_threads_leave_no_connection_open(deployment):
    client = deployment.client()
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda _: client.runs.wait(None, "look", input={}), range(6)))
    assert [result["other"] for result in results] == [7] * 6
    backends = [pid for result in results for pid in result["backends"]]
    assert len(backends) == 12
    still_open = "SELECT pid FROM pg_stat_activity WHERE pid = ANY(%s)"
    eventually(lambda: not deployment.sql(still_open, [backends]))


def test_connections_that_the_database_ended_are_replaced(deployment):
    client, http = deployment.client(), deployment.http()
    order(client, "a cup")
    before = http.get("/orders").json()
    ended = deployment.sql(
        """SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity
           WHERE datname = current_database() AND pid != pg_backend_pid()
               AND query LIKE 'SELECT COUNT(*)%shop_order%'"""
    )
    assert len(ended) == 2  # The async ORM's, in the worker and in the API.
    thread_id = client.threads.create()["thread_id"]
    parts = list(client.runs.stream(thread_id, "orders", input={"item": "a saucer"}))
    assert [part.data["attempt"] for part in parts if part.event == "metadata"] == [1]
    assert "confirmed_orders" in parts[-1].data
    assert http.get("/orders").json() == before + 1


def test_the_examples_migrations_match_its_models(deployment):
    deployment.manage("makemigrations", "--check", "--dry-run", "--skip-checks")


def test_foreign_settings_in_the_variable_are_passed_over(deployment):
    project = example(env={})
    (project / "site_settings.py").write_text("INSTALLED_APPS = ['absent']")
    env = {"DJANGO_SETTINGS_MODULE": "site_settings"}
    result = deployment.manage("diffsettings", "--config", project / "langgraph.json", env=env)
    assert "'agentserver'" in result.stdout and "'absent'" not in result.stdout
    assert "DJANGO_SETTINGS_MODULE=site_settings is not used: it does not build" in result.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("INSTALLED_APPS = ['shop']", "--settings mine: it does not build on"),
        (ON_OURS + "import absent", "No module named 'absent'"),
        (ON_OURS + "INSTALLED_APPS = ['shop']", "INSTALLED_APPS changes or leaves out"),
        (ON_OURS + "DATABASES['default']['NAME'] = 'x'", "DATABASES changes or leaves out"),
        (ON_OURS + "INSTALLED_APPS += ['runs']", "the app 'runs' is ambiguous"),
        (ON_OURS + "INSTALLED_APPS += ['core']", "give its AppConfig another `label`"),
    ],
)
def test_settings_that_cannot_work_are_explained(deployment, text, message):
    project = example()
    (project / "mine.py").write_text(text)
    (project / "core").mkdir()
    flags = ["--config", project / "langgraph.json", "--settings", "mine"]
    result = deployment.manage("check", *flags, check=False)
    assert result.returncode == 1 and message in result.stderr and "Traceback" not in result.stderr


def test_dev_takes_settings_applies_new_migrations_and_leaves_the_apps_variables(deployment):
    project = example(env=".env")
    # The reloading processes also meet a module that is named like one of the server's.
    (project / "shop/graph.py").rename(project / "webhooks.py")
    (project / "shop/graph.py").write_text("from webhooks import graph")
    own = {"DATABASE_URI": "sqlite:///app.db", "REDIS_URI": f"unix://{project}/own.sock"}
    lines = [f"{name}={value}" for name, value in own.items()]
    lines += ["=====", "AGENTSERVER_REDIS_URI=embedded", "PGCHANNELBINDING=require"]
    (project / ".env").write_text("\n".join(lines))
    with Dev(project, "--settings", "shop.settings") as dev, dev.client() as client:
        dev.wait_until_ready()
        assert order(client, "a spoon")["confirmed_orders"] == 1
        assert client.runs.wait(None, "environment", input={"names": list(own)}) == own
        assert "Migrating the embedded database" in dev.log and "line 3" in dev.log

        (project / "shop/migrations/0002_stock.py").write_text(
            "from django.db import migrations\n"
            "class Migration(migrations.Migration):\n"
            "    dependencies = [('shop', '0001_initial')]\n"
            "    operations = [migrations.RunSQL(\"INSERT INTO shop_order VALUES (9, 'x', true)\")]"
        )
        dev.wait_until_ready(count=2)
        assert order(client, "a fork")["confirmed_orders"] == 3
