"""The registry's rules, through its functions in process, and then through its pages."""

import json
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
from django.contrib.auth.models import Group, Permission, User
from django.core.exceptions import PermissionDenied
from django.db import connection
from django.test import RequestFactory
from django.test.utils import CaptureQueriesContext
from rest_framework.exceptions import ValidationError

from agentserver import graphs
from agentserver.api.errors import Conflict, Forbidden
from agentserver.api.serializers import validated
from agentserver.auth.callers import UNRESTRICTED
from agentserver.console.models import StaffAction
from agentserver.console.tools import operations as registry
from assistants import operations as assistants
from runs import admission
from runs.serializers import RunCreate
from tests.console.support import a_minute_passes, say, words
from threads import operations as threads

PLAYGROUND, PRODUCTION = STAGES = ("playground", "production")
SCHEMA = {"type": "object", "properties": {"product": {"type": "string"}}}
CONTENT = {"description": "First.", "schema": SCHEMA, "kind": "custom", "scopes": ["stock:read"]}
FORGED = {"registry_tools": [{**CONTENT, "name": "check_stock"}]}


def someone(group="Operator"):
    request = RequestFactory().post("/")
    request.user = User.objects.create(username=uuid4().hex, is_staff=True)
    request.user.groups.set(Group.objects.filter(name=group))
    return request


@pytest.fixture(scope="module")
def author():
    return someone()


@pytest.fixture(scope="module")
def reviewer():
    return someone()


@pytest.fixture
def tool(author):
    return registry.create(author, {**CONTENT, "name": uuid4().hex}).pk


@pytest.fixture
def assistant():
    graphs.load()
    created = assistants.create(UNRESTRICTED, {"graph_id": "echo", "name": "Shop"}).pk
    yield created
    assistants.delete(UNRESTRICTED, created, delete_threads=True)


def admitted(assistant, **options):
    options = validated(
        RunCreate, {"assistant_id": str(assistant), "after_seconds": 3600, **options}
    )
    thread_id = uuid4()
    threads.insert(thread_id, {})
    return admission.admit(UNRESTRICTED, thread_id, options)


def in_production(assistant):
    given = admitted(assistant).config["configurable"].get("registry_tools", [])
    return [each["description"] for each in given]


def in_playground(assistant):
    return [each["description"] for each in registry.definitions(assistant, PLAYGROUND)]


def release(reviewer, tool, assistant, *stages):
    for stage in stages:
        registry.review(reviewer, tool, 1, stage, "approved")
        registry.attach(reviewer, tool, assistant, stage)


def edit(editor, tool, seen, description):
    registry.edit(editor, tool, seen, {**CONTENT, "description": description})


@pytest.mark.parametrize("stage", STAGES)
def test_only_a_tool_that_someone_else_approved_can_be_attached(
    author, reviewer, tool, assistant, stage
):
    with pytest.raises(Forbidden, match="someone else"):
        registry.review(author, tool, 1, stage, "approved")
    with pytest.raises(Conflict, match="not approved"):
        registry.attach(reviewer, tool, assistant, stage)
    registry.review(reviewer, tool, 1, stage, "rejected")
    with pytest.raises(Conflict, match="not approved"):
        registry.attach(reviewer, tool, assistant, stage)

    release(reviewer, tool, assistant, stage)
    assert in_playground(assistant) == ["First."] * (stage == PLAYGROUND)
    assert in_production(assistant) == ["First."] * (stage == PRODUCTION)
    with pytest.raises(Conflict, match="not approved"):
        registry.attach(reviewer, tool, assistant, STAGES[stage == PLAYGROUND])


def test_an_edit_reaches_each_stage_only_once_approved_for_it(author, reviewer, tool, assistant):
    release(reviewer, tool, assistant, *STAGES)
    edit(author, tool, 1, "Second.")
    assert {registry.find(tool).state(stage) for stage in STAGES} == {"in review"}
    with pytest.raises(Conflict, match="not approved"):
        registry.attach(reviewer, tool, assistants.default_id("echo"), PRODUCTION)
    assert in_playground(assistant) == in_production(assistant) == ["First."]

    registry.review(reviewer, tool, 2, PLAYGROUND, "approved")
    registry.review(reviewer, tool, 2, PRODUCTION, "rejected")
    assert (in_playground(assistant), in_production(assistant)) == (["Second."], ["First."])
    registry.review(reviewer, tool, 2, PRODUCTION, "approved")
    assert in_production(assistant) == ["Second."]


def test_nobody_approves_their_own_words_even_under_a_later_edit(author, reviewer, tool):
    first, second = someone(), someone()
    edit(first, tool, 1, "Second.")
    edit(second, tool, 2, "Second!")
    first.user.username = uuid4().hex
    first.user.save()
    for writer in (author, first, second):
        with pytest.raises(Forbidden):
            registry.review(writer, tool, 3, PRODUCTION, "approved")
    registry.review(reviewer, tool, 3, PRODUCTION, "approved")
    edit(second, tool, 3, "Third.")
    registry.review(first, tool, 4, PRODUCTION, "approved")
    assert registry.find(tool).in_force(PRODUCTION).number == 4


def test_a_review_or_edit_from_a_stale_page_is_refused(author, reviewer, tool):
    edit(author, tool, 1, "Second.")
    with pytest.raises(Conflict, match="since you opened it"):
        registry.review(reviewer, tool, 1, PRODUCTION, "approved")
    with pytest.raises(Conflict, match="since you opened it"):
        edit(reviewer, tool, 1, "Other.")


def test_withdrawing_or_detaching_takes_a_tool_from_new_runs(reviewer, tool, assistant):
    release(reviewer, tool, assistant, *STAGES)
    registry.review(reviewer, tool, 1, PRODUCTION, "withdrawn", "Too broad.")
    assert (in_playground(assistant), in_production(assistant)) == (["First."], [])
    registry.review(reviewer, tool, 1, PRODUCTION, "approved")
    assert in_production(assistant) == ["First."]
    registry.detach(reviewer, tool, assistant, PRODUCTION)
    assert (in_playground(assistant), in_production(assistant)) == (["First."], [])
    trail = StaffAction.objects.filter(subject__contains=registry.find(tool).name).order_by("pk")
    verbs = [row.action.removesuffix(" tool") for row in trail]
    assert verbs == ["add", *["review", "attach"] * 2, "review", "review", "detach"]


def test_tools_attached_at_once_all_arrive(author, reviewer, assistant):
    def attach(tool):
        try:
            release(reviewer, tool.pk, assistant, PRODUCTION)
        finally:
            connection.close()

    tools = [registry.create(author, {**CONTENT, "name": uuid4().hex}) for _ in range(4)]
    with ThreadPoolExecutor(len(tools)) as pool:
        list(pool.map(attach, tools))
    assert len(in_production(assistant)) == len(tools)


def test_each_change_needs_its_permission(tool, assistant):
    auditor, tester = someone("Auditor"), someone(None)
    tester.user.user_permissions.add(Permission.objects.get(codename="approve_for_playground"))
    registry.review(tester, tool, 1, PLAYGROUND, "approved")
    for change, *arguments in [
        (registry.review, tester, tool, 1, PRODUCTION, "approved"),
        (registry.review, auditor, tool, 1, PLAYGROUND, "withdrawn"),
        (registry.create, auditor, {**CONTENT, "name": "other"}),
        (registry.edit, auditor, tool, 1, CONTENT),
        (registry.attach, auditor, tool, assistant, PLAYGROUND),
        (registry.detach, auditor, tool, assistant, PLAYGROUND),
    ]:
        with pytest.raises(PermissionDenied):
            change(*arguments)


@pytest.mark.parametrize(
    "forged", [{"config": {"configurable": FORGED}}, {"config": FORGED}, {"context": FORGED}]
)
def test_clients_cannot_set_the_key(reviewer, tool, assistant, forged):
    runs = [admitted(assistant, **forged)]
    assistants.update(UNRESTRICTED, assistant, {**forged, **FORGED})
    runs.append(admitted(assistant))
    assert "registry_tools" not in json.dumps([[run.config, run.kwargs] for run in runs])

    release(reviewer, tool, assistant, PRODUCTION)
    assistants.set_latest(UNRESTRICTED, assistant, 1)
    real = {**CONTENT, "name": registry.find(tool).name, "revision": 1}
    assert admitted(assistant, **forged).config["configurable"]["registry_tools"] == [real]


def test_tools_cost_a_run_no_query(reviewer, tool, assistant):
    with CaptureQueriesContext(connection) as without:
        admitted(assistant)
    release(reviewer, tool, assistant, PRODUCTION)
    with CaptureQueriesContext(connection) as with_one:
        admitted(assistant)
    assert len(with_one) == len(without) > 0
    assert not [query for query in (*without, *with_one) if '"tools_' in query["sql"]]


@pytest.mark.parametrize(
    "wrong",
    [
        {"name": "two words"},
        {"description": ""},
        {"kind": "python"},
        {"schema": []},
        {"schema": {"type": "string"}},
        {"schema": {"type": "object", "required": "product"}},
        {"schema": {"type": "object", "title": "x" * 70_000}},
    ],
)
def test_a_bad_definition_is_refused_by_field(author, wrong):
    with pytest.raises(ValidationError) as refusal:
        registry.create(author, {**CONTENT, "name": "fine", **wrong})
    assert refusal.value.detail.keys() == wrong.keys()


def test_the_pages_explain_refusals_and_keep_text_as_text(deployment, operator, auditor, staff):
    typed = {"name": uuid4().hex, "description": "<i>Mine</i>", "kind": "builtin", "scopes": "<u>"}
    refused = operator.post("tools/tool/new/", 422, **typed, schema="{")
    assert "Schema: not valid JSON" in words(refused)
    assert "<i>Mine</i>" in words(refused)
    typed["schema"] = json.dumps(SCHEMA)
    path = str(operator.post("tools/tool/new/", **typed).url)
    a_minute_passes(deployment)
    operator.post("tools/tool/new/", 409, **typed)
    operator.post(f"{path}edit/", 409, **typed, seen=1)

    approval = {"stage": PRODUCTION, "verdict": "approved", "seen": 1, "note": "<i>Fine</i>"}
    assert "done. You wrote or edited" in words(operator.post(f"{path}review/", **approval))
    auditor.post(f"{path}review/", 403, **approval)

    def attach(assistant, stage=PRODUCTION):
        return words(operator.post(f"{path}attach/", stage=stage, assistant_id=assistant))

    assert "is not approved" in attach("agent")
    staff("omar").post(f"{path}review/", **approval)
    assert "There is no assistant" in attach(str(uuid4()))
    assert "No assistant is named “Nobody”" in attach("Nobody")
    assert 'Stage: "other" is not a valid choice' in attach("agent", "other")
    for shown in (auditor.get(path), auditor.get("tools/tool/"), operator.get(f"{path}edit/")):
        assert "<i>Mine</i>" in words(shown)
        assert "<i>" not in shown.text and "<u>" not in shown.text
    assert "verdict" not in auditor.get(path).text


def test_the_example_calls_a_tool_only_once_it_is_attached(client, operator, staff, deployment):
    def reply(**options):
        values = client.runs.wait(None, shop, input=say("Is the teapot in stock?"), **options)
        return values["messages"][-1]["content"]

    shop = client.assistants.create("agent")["assistant_id"]
    assert "no check_stock tool" in reply(config={"configurable": FORGED})
    deployment.sql("TRUNCATE tools_tool CASCADE")  # Another test takes the same name.
    typed = {**CONTENT, "name": "check_stock", "schema": json.dumps(SCHEMA)}
    path = str(operator.post("tools/tool/new/", **typed).url)
    for stage in STAGES:
        staff("omar").post(f"{path}review/", stage=stage, verdict="approved", seen=1)
    operator.post(f"{path}attach/", stage=PLAYGROUND, assistant_id=shop)
    assert "no check_stock tool" in reply()
    operator.post(f"{path}attach/", stage=PRODUCTION, assistant_id=shop)
    assert reply() == "Done. We have 3 of teapot in stock."
