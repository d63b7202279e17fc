from pathlib import Path

from tests.harness import Deployment


def test_an_identity_that_is_a_wildcard_sees_nobody_elses_namespaces():
    with Deployment(Path(__file__).parent / "app/with_auth.json") as deployment:
        deployment.start_api()
        alice, star = (deployment.client(headers={"Authorization": who}) for who in ("alice", "*"))
        alice.store.put_item(["private", "notes"], "hers", {})
        star.store.put_item(["notes"], "own", {})

        raw = deployment.http(headers={"Authorization": "*"})
        for body in ({}, {"prefix": ["*"]}, {"prefix": ["private"]}, {"suffix": ["notes"]}):
            refused = raw.post("/store/namespaces", json=body)
            assert refused.status_code == 403 and "wildcard" in refused.json()["detail"]
        assert [item["key"] for item in star.store.search_items([])["items"]] == ["own"]
        listed = alice.store.list_namespaces(prefix=["*", "notes"])["namespaces"]
        assert listed == [["alice", "private", "notes"]]
