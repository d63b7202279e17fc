"""What the LangGraph CLI's schema allows in `langgraph.json` loads, and means what it says."""

import asyncio

import pytest
from langgraph_sdk import Auth
from starlette.requests import Request

from agentserver.auth import callers
from agentserver.auth.authenticator import Authenticator
from agentserver.db import encryption
from agentserver.project import http
from agentserver.project.env import ConfigError
from agentserver.protocols.ui.sources import Sources
from agentserver.serving import unsupported
from agentserver.store import config as store
from threads import config as threads
from threads.checkpoints import config as checkpoints
from webhooks import config as webhooks
from webhooks import policy

ONE = {"graphs": {"g": "./g.py:graph"}}
OPTIONAL = {
    "": "dependencies env store checkpointer auth encryption priority http webhooks ui ui_config "
    "python_version node_version api_version base_image image_distro pip_config_file "
    "pip_installer source dockerfile_lines keep_pkg_tools",
    "store": "index ttl",
    "store.ttl": "refresh_on_read default_ttl sweep_interval_minutes",
    "checkpointer": "path ttl serde",
    "checkpointer.ttl": "strategy default_ttl sweep_interval_minutes sweep_limit",
    "checkpointer.serde": "allowed_json_modules pickle_fallback",
    "auth": "path disable_studio_auth openapi cache",
    "auth.openapi": "securitySchemes security paths",
    "auth.cache": "cache_keys ttl_seconds max_size",
    "encryption": "path",
    "http": "app cors configurable_headers logging_headers middleware_order mount_prefix "
    "enable_custom_route_auth disable_assistants disable_threads disable_runs disable_store "
    "disable_mcp disable_a2a disable_meta disable_ui disable_webhooks",
    "http.cors": "allow_origins allow_methods allow_headers allow_credentials allow_origin_regex "
    "expose_headers max_age",
    "http.configurable_headers": "includes excludes",
    "webhooks": "env_prefix url headers",
    "webhooks.url": "require_https allowed_domains allowed_ports max_url_length disable_loopback",
    "ui_config": "shared",
}


def nested(key, value):
    for name in reversed(key.split(".") if key else []):
        value = {name: value}
    return value


@pytest.fixture
def read(use_project):
    """Every section, as its app reads it."""

    def sections(key, value):
        project = use_project(ONE | nested(key, value))
        unsupported.check()
        encryption.check_settings()
        checkpointer = checkpoints.section.__wrapped__()
        found = [
            *(http.config.__wrapped__(), callers.config.__wrapped__(), store.current.__wrapped__()),
            *(threads.ttl.__wrapped__(), checkpointer.model_copy(update={"ttl": None})),
        ]
        dumped = [section.model_dump() for section in found]
        return [*dumped, webhooks.read(project), Sources.of(project), project.dependency_dirs]

    return sections


@pytest.mark.parametrize("key", OPTIONAL)
def test_null_is_the_same_as_leaving_a_key_out(read, caplog, key):
    assert read(key, dict.fromkeys(OPTIONAL[key].split())) == read(key, {})
    assert caplog.text == ""


@pytest.mark.parametrize(
    ("key", "given"),
    [
        ("", {"dependencies": [], "env": {}, "ui": {}, "dockerfile_lines": []}),
        ("store", {"index": {}, "ttl": {"sweep_interval_minutes": 0}}),
        ("checkpointer.ttl", {"sweep_interval_minutes": 0}),
        ("checkpointer.serde", {"allowed_json_modules": False}),
        ("webhooks.url", {"allowed_domains": [], "allowed_ports": []}),
        ("auth.cache", {"cache_keys": []}),
    ],
)
def test_an_empty_value_is_the_same_as_leaving_a_key_out(read, key, given):
    assert read(key, given) == read(key, {})


def test_empty_webhook_lists_allow_any_public_host_and_no_other(use_project, monkeypatch):
    project = use_project(
        ONE | nested("webhooks.url", {"allowed_domains": [], "allowed_ports": []})
    )
    monkeypatch.setattr(webhooks, "current", lambda: webhooks.read(project))
    assert policy.checked_url("https://hooks.example.com:8443/x").port == 8443
    with pytest.raises(policy.Refused, match="loopback"):
        policy.checked_url("https://127.0.0.1/x")


@pytest.mark.parametrize(
    ("given", "allowed"),
    [
        (False, None),
        (None, None),
        ([], []),
        (
            [["shop.state.Cart"], ["shop", "state", "Item"]],
            [("shop.state", "Cart"), ("shop.state", "Item")],
        ),
    ],
)
def test_allowed_msgpack_modules(given, allowed):
    section = checkpoints.SerdeSection(allowed_msgpack_modules=given)
    assert section.model_dump(exclude_unset=True) == {"allowed_msgpack_modules": allowed}


def test_a_value_with_no_clear_meaning_is_refused_by_name(read):
    with pytest.raises(ConfigError, match="store.ttl.default_ttl"):
        read("store.ttl", {"default_ttl": 0})


def identities_and_calls(handler_of, cache, tokens):
    rules, calls = Auth(), []
    rules.authenticate(handler_of(lambda token: calls.append(token) or token))
    authenticator = Authenticator(rules, callers.AuthCache(**cache))
    scopes = [{"type": "http", "headers": [(b"authorization", t.encode())]} for t in tokens]
    seen = [asyncio.run(authenticator.caller(Request(scope))) for scope in scopes]
    return "".join(caller.user.identity for caller in seen), "".join(calls)


@pytest.mark.parametrize(
    ("cache", "calls"), [({}, "ab"), ({"ttl_seconds": 0}, "aba"), ({"max_size": 0}, "aba")]
)
def test_an_auth_cache_without_keys_goes_by_the_handlers_arguments(cache, calls):
    def handler_of(note):
        return lambda authorization: note(authorization)

    assert identities_and_calls(handler_of, cache, "aba") == ("aba", calls)


def test_an_auth_cache_without_keys_keeps_nothing_if_the_handler_sees_the_request(caplog):
    def handler_of(note):
        return lambda request: note(request.headers["authorization"])

    assert identities_and_calls(handler_of, {}, "aba") == ("aba", "aba")
    assert "auth.cache has no effect" in caplog.text
