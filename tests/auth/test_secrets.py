import re
from urllib.parse import quote
from uuid import uuid4

import pytest

from agentserver.graphs import headers
from agentserver.project.http import HeaderRules

MODES = ["values", "updates", "messages", "tasks", "checkpoints", "debug", "events"]


def test_credentials_reach_the_graph_and_nothing_that_is_shown_or_logged(guarded, sign_in):
    secret = f"secret-{uuid4().hex}"
    names = ("x-private-token", "x-user-token", "cookie")
    user = sign_in(**dict.fromkeys(names, secret))
    thread_id = user.threads.create()["thread_id"]
    shown = [
        list(user.runs.stream(thread_id, "probe", input={}, stream_mode=modes))
        for modes in (MODES, ["messages-tuple"])
    ]
    result = user.threads.get_state(thread_id)["values"]["result"]
    assert result["secret_lengths"] == [len(secret)] * 2
    assert not {"authorization", *names} & result["configurable"].keys()
    shown += [read(thread_id) for read in (user.threads.get, user.threads.get_history)]
    shown += [user.runs.list(thread_id), user.crons.create("probe", schedule="0 0 1 1 *")]
    everything = f"{shown} {guarded.api.log} {guarded.worker.log}"
    assert re.findall(f".{{,400}}{secret}", everything)[:3] == []
    assert columns_holding(guarded, secret) == {"runs_run.private", "crons_cron.creator"}


def test_secret_config_values_stay_out_of_checkpoint_metadata(guarded, alice):
    secret, thread_id = uuid4().hex, alice.threads.create()["thread_id"]
    config = {"configurable": {"search_api_token": secret, "model": "small"}}
    alice.runs.wait(thread_id, "probe", input={"given": 1}, config=config, interrupt_before="*")
    metadata = [state["metadata"] for state in alice.threads.get_history(thread_id)]
    assert metadata[0]["model"] == "small"
    assert secret not in f"{metadata} {guarded.api.log} {guarded.worker.log}"
    tables = {column.partition(".")[0] for column in columns_holding(guarded, secret)}
    assert tables <= {"runs_run", "threads_thread"}


def columns_holding(deployment, text):
    columns = deployment.sql(
        "SELECT table_name, column_name FROM information_schema.columns "
        "WHERE table_schema = 'public' AND data_type IN ('text', 'jsonb', 'json', 'bytea')"
    )
    searches = (
        f"SELECT '{table}.{column}' FROM {table} WHERE \"{column}\"::text ~ %(pattern)s"
        for table, column in columns
    )
    pattern = f"{text}|{text.encode().hex()}"
    return {name for (name,) in deployment.sql(" UNION ".join(searches), {"pattern": pattern})}


@pytest.mark.parametrize(
    ("rules", "name", "allowed"),
    [
        ({}, "x-plan", False),
        ({"excludes": ["x-other"]}, "x-plan", False),
        ({"includes": ["X-Plan"]}, "x-PLAN", True),
        ({"includes": ["x-plan"]}, "x-plan-b", False),
        ({"includes": ["x.?lan", "[x]-plan"]}, "x-plan", False),
        ({"include": ["*-plan"], "exclude": ["y-*"]}, "x-plan", True),
        ({"includes": ["x-plan"], "excludes": ["*"]}, "x-plan", False),
        ({"includes": ["*"]}, "authorization", False),
        ({"includes": ["x-*"]}, "x-api-key", False),
        ({"includes": ["Authorization"]}, "authorization", True),
    ],
)
def test_header_rules(rules, name, allowed):
    assert HeaderRules.model_validate(rules).allows(name) is allowed


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        ({"langsmith-project": "plain"}, {"langsmith-project": "plain"}),
        ({"baggage": "langsmith-project=bag"}, {}),
        (
            {"langsmith-trace": "t", "langsmith-project": "plain", "baggage": "other=1"},
            {"langsmith-trace": "t", "langsmith-project": "plain"},
        ),
        (
            {
                "langsmith-trace": "t",
                "langsmith-project": "p",
                "baggage": "langsmith-project=a%20b",
            },
            {"langsmith-trace": "t", "langsmith-project": "a b"},
        ),
        (
            {"langsmith-trace": "t", "baggage": f",=,langsmith-metadata={quote('{bad')}"},
            {"langsmith-trace": "t"},
        ),
    ],
)
def test_trace_headers(sent, expected):
    assert headers.for_graph((k.encode(), v.encode()) for k, v in sent.items()) == expected
