"""The server shares its environment with the app, and reads addresses as people write them."""

import logging

import pytest
from redis import Redis

from agentserver.project import addresses, env, http
from agentserver.project.addresses import POSTGRES, REDIS
from agentserver.project.env import ConfigError
from agentserver.telemetry import logs
from tests.harness import Deployment, eventually, scratch_dir

PG, OTHER = "postgresql://db/one", "postgresql://db/two"


@pytest.fixture(autouse=True)
def no_earlier_warnings(monkeypatch):
    monkeypatch.setattr(env, "ignored", {})


@pytest.mark.parametrize(
    ("value", "level", "warned"),
    [("trace", logging.DEBUG, False), ("20", 20, False), ("warn", 30, False), ("a=b", 20, True)],
)
def test_log_levels(monkeypatch, value, level, warned):
    monkeypatch.setenv("LOG_LEVEL", value)
    assert logs.level() == level
    assert ("LOG_LEVEL" in env.ignored) == warned


def test_a_prefix_that_is_no_path_is_left_to_the_app(use_project, monkeypatch):
    use_project({"graphs": {"g": "./g.py:graph"}, "http": {"mount_prefix": "/api"}})
    monkeypatch.setenv("MOUNT_PREFIX", "s3://bucket")
    assert http.mount_prefix() == "/api" and "MOUNT_PREFIX" in env.ignored


@pytest.mark.parametrize(
    ("environ", "uri"),
    [
        ({"AGENTSERVER_DATABASE_URI": PG, "POSTGRES_URI_CUSTOM": OTHER, "DATABASE_URI": OTHER}, PG),
        ({"AGENTSERVER_DATABASE_URI": "embedded", "DATABASE_URI": OTHER}, ""),
        ({"AGENTSERVER_DATABASE_URI": " ", "DATABASE_URI": PG, "POSTGRES_URI": OTHER}, PG),
        ({"DATABASE_URI": "sqlite:///app.db", "POSTGRES_URI": PG}, PG),
        ({"DATABASE_URI": ":memory:"}, ""),
    ],
)
def test_which_variable_names_the_database(environ, uri):
    assert POSTGRES.find(environ).uri == uri


@pytest.mark.parametrize(
    ("kind", "variable", "uri", "message"),
    [
        (POSTGRES, "AGENTSERVER_DATABASE_URI", "mysql://me:hunter2@db/a", "not the URI of"),
        (POSTGRES, "DATABASE_URI", "postgresql://me:hunter2/x@db/a", "percent-encode"),
        (POSTGRES, "DATABASE_URI", "postgresql://me:hunter2@db/a?schema=x", "option 'schema'"),
        (REDIS, "REDIS_URI", "redis://:hunter2@cache?ssl=true", "begin with rediss://"),
        (REDIS, "REDIS_URI", "redis://:hunter2@cache?db=two", "malformed"),
    ],
)
def test_an_unusable_address_is_named_without_its_password(kind, variable, uri, message):
    with pytest.raises(ConfigError, match=f"{variable}.*{message}") as raised:
        kind.find({variable: uri})
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("uri", "described"),
    [
        ("postgresql+psycopg://me:p@ss@db:6543/shop", "shop on db, port 6543"),
        ("postgres://me:p%40ss@one:1,[::1]:2/shop", "shop on one,::1, port 1,2"),
        ("postgresql://me:p@ss@/shop?host=one,two", "shop on one,two"),
        ("postgresql+asyncpg://me:p@ss@db?ssl=require", "me on db"),
    ],
)
def test_database_uris(uri, described):
    database = addresses.django_database(uri)
    assert (database["USER"], database["PASSWORD"]) == ("me", "p@ss")
    assert database["OPTIONS"].get("sslmode") == ("require" if "ssl" in uri else None)
    assert addresses.describe_database(uri) == described


def test_a_deployment_among_the_apps_own_variables():
    with Deployment() as deployment:
        [(name,)] = deployment.sql("SELECT current_database()")
        sockets = deployment.database_uri.partition("host=")[2].partition("&")[0]
        hosts = ",".join(f"{each}:5432".replace("/", "%2F") for each in (scratch_dir(), sockets))
        redis = f"{deployment.redis_uri.partition('?')[0]}?db=2"
        deployment.env |= {
            "AGENTSERVER_DATABASE_URI": f"postgresql+psycopg://postgres@{hosts}/{name}",
            "AGENTSERVER_REDIS_URI": f"{redis}&health_check_interval=30&socket_timeout=5"
            "&decode_responses=True&protocol=3",
            "DATABASE_URI": "sqlite:///app.db",
            "REDIS_URI": f"unix://{scratch_dir()}/the-apps.sock",
            "CELERY_BROKER_URL": "memory://",
            "CELERY_RESULT_BACKEND": "django-db",
            "CELERY_CONFIG_MODULE": "the_apps.celeryconfig",
            "LOG_LEVEL": "20",
            "LOG_JSON": "pretty",
            "LOG_COLOR": "auto",
            "DEBUG": "app:*",
            "METRIC_PREFIX": "shop.",
            "REDIS_CLUSTER": "main",
            "PORT": "http",
            "HOST": "-",
        }
        deployment.start()
        client = deployment.client()
        thread_id = client.threads.create()["thread_id"]
        question = {"messages": [{"role": "user", "content": "hi"}]}
        *_, last = client.runs.stream(thread_id, "echo", input=question, stream_mode="values")
        assert last.data["messages"][-1]["content"] == "echo: hi"

        def databases_of_consumers():
            waiting = [each for each in deployment.redis.client_list() if each["cmd"] == "brpop"]
            return len(waiting) == 2 and {each["db"] for each in waiting}

        assert eventually(databases_of_consumers) == {"2"}
        with Redis.from_url(redis) as used:
            assert used.keys() and not deployment.redis.keys()
        for name in ("LOG_JSON", "LOG_COLOR", "METRIC_PREFIX", "REDIS_CLUSTER"):
            assert f"{name} is left to the app" in deployment.api.log
        assert "Traceback" not in deployment.worker.log + deployment.scheduler.log

        refused = deployment.manage("worker", env={"AGENTSERVER_DATABASE_URI": None}, check=False)
        assert (
            "DATABASE_URI is not the URI of a PostgreSQL server. Set AGENTSERVER_" in refused.stderr
        )
