"""A setting works, is named at start-up, or, if it guards something, stops start-up."""

import json

import pytest

from agentserver.auth import callers
from agentserver.project import http
from agentserver.project.env import ConfigError
from agentserver.serving import cors, customapp, unsupported

ONE = {"graphs": {"g": "./g.py:graph"}}
FILES = {"mine.py": "from langgraph_sdk import Auth\nempty, number = Auth(), 3"}


def start():
    unsupported.check()
    http.mount_prefix()
    callers.app_rules()
    customapp.load.__wrapped__()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"Auth": {"path": "./mine.py:empty"}}, "Did you mean 'auth'"),
        ({"auth": "./mine.py:empty"}, "auth: Input should be"),
        ({"auth": {"paht": "./mine.py:empty"}}, "auth.paht: there is no such setting"),
        ({"auth": {"path": ""}}, "expected ./file.py:name"),
        ({"auth": {"path": "./auth.ts:auth"}}, "auth.path: there is no file"),
        ({"auth": {"path": "./mine.py:number"}}, "expected a langgraph_sdk.Auth, not int"),
        ({"auth": {"path": "./mine.py:empty"}}, "no @auth.authenticate handler"),
        ({"auth": {"cache": {"ttl_seconds": -5}}}, "auth.cache.ttl_seconds"),
        ({"http": {"app": "./mine.py:number"}}, "expected a Starlette or FastAPI app"),
        ({"http": {"middleware_order": "auth"}}, "http.middleware_order"),
        ({"http": {"cors": {"allow_origin": ["x"]}}}, "http.cors.allow_origin: there is no such"),
        ({"http": {"cors": {"allow_origin_regex": "("}}}, "not a regular expression"),
        ({"http": {"logging_headers": {"exclueds": []}}}, "exclueds: there is no such"),
        ({"http": {"mount_prefix": "https://x/api"}}, "is not a path like /api"),
        ({"http": {"mount_prefix": "/a/../b"}}, "is not a path like /api"),
    ],
)
def test_a_guard_that_cannot_be_honoured_stops_start_up(use_project, config, message):
    use_project(ONE | config, FILES)
    with pytest.raises(ConfigError, match=message):
        start()


@pytest.mark.parametrize(
    ("config", "variable", "named"),
    [
        ({"telemetry": {"path": "./mine.py:x"}}, None, "telemetry"),
        ({"http": {"disable_everything": True}}, None, "http.disable_everything"),
        ({"auth": {"disable_studio_auth": False}}, None, "auth.disable_studio_auth: false"),
        *(
            ({}, name, name)
            for name in ("REDIS_CLUSTER", "REDIS_MAX_CONNECTIONS", "DD_LOGS_ENABLED")
        ),
    ],
)
def test_other_unsupported_settings_are_named(
    use_project, monkeypatch, caplog, config, variable, named
):
    use_project(ONE | config)
    if variable:
        monkeypatch.setenv(variable, "1")
    start()
    assert f"{named} is not supported" in caplog.text


def test_image_keys_and_faithful_copies_pass_in_silence(use_project, monkeypatch, caplog):
    section = {"disable_store": True}
    use_project({**ONE, "$schema": "x", "python_version": "3.11", "http": section})
    monkeypatch.setenv("LANGGRAPH_HTTP", json.dumps(section))
    start()
    assert caplog.text == ""


def test_the_prefix_variable_wins_over_the_config(use_project, monkeypatch):
    use_project({**ONE, "http": {"mount_prefix": "api/"}})
    assert http.mount_prefix() == "/api"
    monkeypatch.setenv("MOUNT_PREFIX", "/")
    assert http.mount_prefix() == ""


@pytest.mark.parametrize(
    ("section", "variable", "origins"),
    [
        (None, "", ["*"]),
        (None, "https://a, https://b", ["https://a", "https://b"]),
        (None, '["https://a", "https://b"]', ["https://a", "https://b"]),
        ({"allow_origins": ["https://c"]}, "https://a", ["https://c"]),
        ({"allow_credentials": True}, "", []),
        ({"allow_origin_regex": "https://.*"}, "", []),
    ],
)
def test_allowed_origins(use_project, monkeypatch, section, variable, origins):
    use_project({**ONE, "http": {"cors": section}})
    monkeypatch.setenv("CORS_ALLOW_ORIGINS", variable)
    assert cors.options(None)["allow_origins"] == origins
