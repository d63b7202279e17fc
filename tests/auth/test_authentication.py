from dataclasses import dataclass
from types import SimpleNamespace
from uuid import uuid4

import pytest
from langgraph_sdk import Auth
from pydantic import BaseModel

from agentserver.auth.authenticator import Authenticator, as_user
from agentserver.project.env import ConfigError


@pytest.mark.parametrize(
    ("token", "status", "detail"),
    [
        ("", 401, "no token"),
        ("unauthenticated", 401, "Unauthorized"),
        ("none", 401, "Unauthorized"),
        ("false", 401, "Unauthorized"),
        ("blank", 401, "Unauthorized"),
        ("fastapi", 418, "from FastAPI"),
        ("nameless", 500, "Internal server error"),
        ("broken", 500, "Internal server error"),
    ],
)
def test_only_a_named_authenticated_user_gets_in(anonymous, token, status, detail):
    response = anonymous.post("/threads", json={}, headers={"authorization": token})
    assert (response.status_code, response.json()["detail"]) == (status, detail)


@pytest.mark.parametrize(
    "headers",
    [
        {"x-auth-scheme": "langsmith"},
        {"x-api-key": "anything", "x-user-id": "alice"},
        {"daphne-root-path": "/noauth"},
        {"daphne-root-path": "/threads"},
    ],
)
def test_a_header_alone_confers_nothing(anonymous, headers):
    assert anonymous.post("/threads", json={}, headers=headers).status_code == 401


def test_handler_may_read_the_body_that_the_route_then_gets(alice):
    body = b'{"metadata": {"pad": "%s"}}' % (b"x" * 600_000)
    metadata = alice.raw.post("/threads", content=body).json()["metadata"]
    assert (metadata["seen"]["body"], len(metadata["pad"])) == (len(body), 600_000)


def test_handler_gets_the_path_parameters(alice):
    thread_id = alice.threads.create()["thread_id"]
    copy = alice.raw.post(f"/threads/{thread_id}/copy").json()
    assert copy["metadata"]["seen"]["path"] == {"thread_id": thread_id}


def test_user_object_keeps_its_methods_in_handlers(sign_in):
    member = sign_in("member")
    assert member.threads.create()["metadata"]["seen"] == f"Member {member.identity}"
    seen = member.runs.wait(None, "probe", input={})["result"]
    assert seen["configurable"]["langgraph_auth_user_id"] == member.identity


def test_answers_are_cached_only_under_the_named_headers(alice):
    def sign_in_number(**headers):
        return alice.threads.create(headers=headers)["metadata"]["seen"]["n"]

    first, second = ({"x-session": uuid4().hex} for _ in range(2))
    assert sign_in_number(**first) == sign_in_number(**first) != sign_in_number(**second)
    assert sign_in_number() != sign_in_number()


class Model(BaseModel):
    identity: str
    team: str


@dataclass(slots=True)
class Record:
    identity: str
    team: str


@pytest.mark.parametrize("kind", [dict, Model, Record, SimpleNamespace])
def test_any_kind_of_user_keeps_its_fields(kind):
    assert dict(as_user(kind(identity="ada", team="red"))) == {
        "identity": "ada",
        "display_name": "ada",
        "is_authenticated": True,
        "permissions": [],
        "team": "red",
    }


def test_handler_that_asks_for_an_unknown_argument_stops_start_up():
    rules = Auth()
    rules.authenticate(lambda token: token)
    with pytest.raises(ConfigError, match="asks for 'token'.*authorization"):
        Authenticator(rules, None)
