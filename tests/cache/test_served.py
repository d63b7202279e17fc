"""The cache in a deployment whose environment also holds a `langgraph_api` package."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import ROOT, Deployment, clean_environ, scratch_dir

CONFIG = Path(__file__).parent / "app/langgraph.json"


@pytest.fixture(scope="module")
def deployment():
    package = scratch_dir() / "langgraph_api"
    package.mkdir()
    (package / "__init__.py").write_text("raise SystemExit('langgraph_api was imported')")
    env = {"PYTHONPATH": f"{ROOT}{os.pathsep}{package.parent}", "LANGGRAPH_AES_KEY": "k" * 32}
    with Deployment(CONFIG, env=env) as started:
        started.api, started.worker = started.start_api(wait=False), started.start_worker()
        started.api.wait_until_ready()
        yield started


def test_nodes_factories_auth_handlers_and_routes_share_one_cache(deployment):
    api, (worker,) = deployment.api.pid, deployment.worker.executors()
    written = {"auth": api, "factory": worker, "node": worker, "sync node": worker}

    in_the_run = deployment.client().runs.wait(None, "cached", input={"seen": None})["seen"]

    assert in_the_run == {**written, "loaded": [worker, "miss"]}
    assert deployment.http().get("/seen").json() == {**written, "loaded": [worker, "fresh"]}
    stored = [deployment.redis.hget(key, "value") for key in deployment.redis.keys("*:app:*")]
    assert len(stored) == 5 and not {b"%d" % api, b"%d" % worker} & set(stored)


def test_without_redis_reads_miss_and_loaders_still_answer(deployment):
    deployment.valkey.stop()
    try:
        seen = deployment.http().get("/seen").json()
    finally:
        deployment.valkey.start()
    assert seen.pop("loaded") == [deployment.api.pid, "miss"]
    assert set(seen.values()) == {None}


IMPORTED_FIRST = """
from langgraph_sdk.cache import cache_get, cache_set, swr
import asyncio, django
django.setup()
asyncio.run(cache_set("early", 7))
assert asyncio.run(swr("early", lambda: cache_get("early"))).value == 7
"""
SDK_WITHOUT_A_CACHE = """
import sys, django
sys.modules["langgraph_sdk.cache"] = None
django.setup()
"""


@pytest.mark.parametrize("script", [IMPORTED_FIRST, SDK_WITHOUT_A_CACHE], ids=["early", "absent"])
def test_the_sdk_module_may_be_imported_before_the_server_or_be_absent(script):
    names = ("DJANGO_SETTINGS_MODULE", "AGENTSERVER_CONFIG", "DATABASE_URI", "REDIS_URI")
    env = clean_environ() | {name: os.environ[name] for name in names}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
