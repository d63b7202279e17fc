"""A2A on a server with authentication."""

from a2a.client.card_resolver import parse_agent_card
from a2a.compat.v0_3.types import AgentCard


def test_the_card_has_the_projects_scheme_in_both_versions(alice):
    card = alice.raw.get("/a2a/probe/.well-known/agent-card.json").json()
    old = AgentCard.model_validate(card)
    assert (old.security_schemes["Bearer"].root.scheme, old.security) == (
        "bearer",
        [{"Bearer": []}],
    )
    assert card["securitySchemes"]["Bearer"]["httpAuthSecurityScheme"] == {"scheme": "bearer"}
    new = parse_agent_card(card)
    assert new.security_schemes["Bearer"].http_auth_security_scheme.scheme == "bearer"
    assert list(new.security_requirements[0].schemes) == ["Bearer"]


def test_a_user_lists_only_their_own_tasks(alice, bob):
    run = alice.runs.create(alice.threads.create()["thread_id"], "probe", input={})
    body = {"jsonrpc": "2.0", "id": 1, "method": "ListTasks"}
    mine, others = (
        user.raw.post("/a2a/probe", json=body).json()["result"] for user in (alice, bob)
    )
    assert [task["id"] for task in mine["tasks"]] == [run["run_id"]]
    assert (others["tasks"], others["totalSize"]) == ([], 0)
