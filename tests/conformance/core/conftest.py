"""Black-box tests of the wire API. AGENTSERVER_URL points them at any server of `app/`."""

import os
import subprocess

import pytest
from packaging.version import Version

from tests.harness import Deployment, npm
from tests.harness.session import ROOT, SERVER_PYTHON

TYPESCRIPT = bool(os.environ.get("AGENTSERVER_TEST_TYPESCRIPT"))

NEEDS_LANGGRAPH = {
    # Features that an older LangGraph lacks. tests/versions checks that each is refused by name.
    "1.2.20": ["test_strict_resume_refuses_an_unknown_interrupt_id"],
    "1.2": [
        "test_event_protocol.py",
        "test_stream_events_v3_runs_over_the_event_protocol",
        "test_newer_stream_modes_are_accepted[tools]",
    ],
    # LangGraph 1.0.0 itself streams interrupts, and forks, in another way than later versions.
    "1.0.10": [
        "test_interrupt_ends_the_stream_in_updates_and_values",
        "test_resume_by_interrupt_id_answers_parallel_interrupts",
        "test_interrupt_inspect_and_resume",
        "test_editing_a_past_checkpoint_forks_and_keeps_the_old_branch",
        "test_run_from_a_fork_becomes_the_current_branch",
        "test_sdk_v2_parts_expose_namespace_and_interrupts",
    ],
}

RULED_OUT_BY_LANGGRAPH_JS = {
    # tests/typescript answers parallel interrupts that a graph's own edges raise.
    "test_resume_by_interrupt_id_answers_parallel_interrupts": (
        "In LangGraph.js a command on a new thread does not fire the entry edge"
    ),
}


@pytest.fixture(scope="session")
def url(request):
    served = "twin_deployment" if TYPESCRIPT else "shared_deployment"
    return os.environ.get("AGENTSERVER_URL") or request.getfixturevalue(served).url


@pytest.fixture(scope="session")
def twin_deployment():
    npm.installed_packages(ROOT)
    with Deployment(ROOT / "tests/typescript/twin/app/langgraph.json") as deployment:
        deployment.start(jobs=10)
        yield deployment


@pytest.fixture(scope="session")
def served_langgraph():
    ask = "from importlib.metadata import version; print(version('langgraph'))"
    return Version(subprocess.check_output([SERVER_PYTHON, "-c", ask], text=True))


@pytest.fixture(autouse=True)
def skip_what_langgraph_lacks(request, served_langgraph):
    if TYPESCRIPT and (reason := RULED_OUT_BY_LANGGRAPH_JS.get(request.node.name)):
        pytest.skip(reason)
    for needed, tests in NEEDS_LANGGRAPH.items():
        if served_langgraph < Version(needed) and {request.node.name, request.path.name} & {*tests}:
            pytest.skip(f"Needs LangGraph {needed}")
