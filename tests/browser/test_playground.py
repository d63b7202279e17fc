import json

from playwright.sync_api import expect

from tests.browser.test_console import shoot
from tests.console.support import at_rest

SCHEMA = {"type": "object", "properties": {"product": {"type": "string"}}, "required": ["product"]}


def send(page, text):
    expect(page.get_by_role("button", name="Send", exact=True)).to_be_enabled()
    page.get_by_label("Message", exact=True).fill(text)
    page.keyboard.press("Enter")


def test_staff_chat_approve_a_call_and_see_errors(sign_in):
    page = sign_in("olivia")
    page.get_by_role("link", name="Playground", exact=True).click()
    page.wait_for_load_state()
    log = page.get_by_role("log")
    send(page, "<img src=x> Refund order 42")
    expect(log).to_contain_text("Approval needed")
    expect(log).to_contain_text("<img src=x> Refund order 42")
    expect(log.locator("img")).to_have_count(0)

    page.reload()
    page.get_by_label("Approve").check()
    page.get_by_role("button", name="Answer and resume").click()
    expect(log).to_contain_text("Done. Order 42 is refunded.")

    page.get_by_label("Config").fill("{")
    send(page, "Where is order 7?")
    expect(page.get_by_role("alert")).to_contain_text("config: not valid JSON")
    expect(page.get_by_label("Message", exact=True)).to_have_value("Where is order 7?")
    page.get_by_label("Config").fill('{"recursion_limit": 1}')
    send(page, "Where is order 7?")
    expect(log).to_contain_text("The run failed. GraphRecursionError")

    with page.expect_navigation():
        page.get_by_label("Assistant").select_option(label="support")
    send(page, "Where is order 0?")
    expect(log).to_contain_text("look_up_order.")  # The tool never ends, so this was streamed.
    page.get_by_label("Context").fill('{"tone": "next time"}')
    page.get_by_role("button", name="Stop").click()
    expect(log).to_contain_text("The run was stopped.")
    expect(page.get_by_label("Context")).to_have_value('{"tone": "next time"}')


def test_typing_while_an_approval_waits_warns_first(sign_in, client):
    page = sign_in("olivia")
    page.goto("/admin/playground/?assistant=support")
    log = page.get_by_role("log")
    send(page, "Refund order 31")
    expect(log).to_contain_text("Approval needed")
    send(page, "Where is order 8?")
    expect(page.get_by_role("alert")).to_contain_text("its request is discarded")
    thread_id = page.url.split("/")[-2]
    assert len(client.runs.list(thread_id)) == 1
    shoot(page, "playground")

    page.get_by_role("button", name="Send anyway").click()
    expect(log).to_contain_text("Done. Order 8 is a teapot")
    _, call, result, typed, *_ = at_rest(client, thread_id)["values"]["messages"]
    assert (result["tool_call_id"], result["status"]) == (call["tool_calls"][0]["id"], "error")
    assert typed["content"] == "Where is order 8?"
    page.get_by_role("link", name="New chat").click()
    page.get_by_role("link", name="Refund order 31").click()
    expect(log).to_contain_text("Done. Order 8 is a teapot")


def test_a_graph_without_messages_across_versions_and_a_reload(sign_in, client):
    made = client.assistants.create("divides", context={"divisor": 10, "note": "old"})
    client.assistants.update(made["assistant_id"], context={"divisor": 0, "note": "new"})
    page = sign_in("olivia")
    page.goto(f"/admin/playground/?assistant={made['assistant_id']}&version=1")
    runs, context = page.get_by_role("region", name="Run"), page.get_by_label("Context")
    expect(page.get_by_label("Message", exact=True)).to_be_hidden()
    context.fill('{"divisor": 10, "note": "mine", "api_key": "typed-secret"}')
    page.get_by_label("number").fill("0")
    page.get_by_label("negate").select_option("false")
    page.get_by_label("unit").select_option("kg")
    page.get_by_role("button", name="Send", exact=True).click()
    first = (
        '{ "number": 0, "negate": false, "unit": "kg" } result{ "quotient": 0, "is_large": false }'
    )
    expect(runs).to_contain_text([first])

    page.get_by_label("Version").select_option("2")
    kept = {"note": "mine", "divisor": 0, "api_key": "(hidden)"}
    expect(context).to_have_value(json.dumps(kept, indent=2))
    page.get_by_label("number").fill("7")
    page.keyboard.press("Enter")
    expect(runs).to_contain_text([first, "The run failed. ZeroDivisionError"])
    shoot(page, "playground-form")

    page.get_by_label("Send as the graph's JSON input").check()
    page.reload()
    expect(page.get_by_label("Version")).to_have_value("2")
    context.fill(json.dumps(kept | {"divisor": 2}))
    send(page, '{"number": 50}')
    expect(runs).to_contain_text([first, "ZeroDivisionError", '"quotient": 25'])
    latest = client.runs.list(page.url.split("/")[-2])[0]
    assert latest["kwargs"]["context"] == {"divisor": 2, "note": "mine", "api_key": "typed-secret"}


def test_a_chat_recovers_from_a_network_cut_and_sends_once(sign_in, client):
    page = sign_in("olivia")
    page.goto("/admin/playground/?assistant=support")

    chats = {"metadata": {"playground": "olivia"}}
    before = client.threads.count(**chats)

    def lose_the_reply(route):
        route.fetch()
        route.abort()

    page.route("**/send/", lose_the_reply, times=1)
    page.route("**/conversation/", lambda route: route.fulfill(status=502), times=1)
    page.route("**/runs/*/", lambda route: route.abort(), times=1)
    send(page, "Where is order 0?")
    expect(page.get_by_role("alert")).to_have_text("The connection was lost. Trying again.")
    expect(page.get_by_role("log")).to_contain_text("look_up_order.")
    expect(page.get_by_role("alert")).to_have_count(0)

    page.context.set_offline(True)
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_role("alert")).to_contain_text("The connection was lost.")
    page.context.set_offline(False)
    expect(page.get_by_role("log")).to_contain_text("The run was stopped.")
    assert len(client.runs.list(page.url.split("/")[-2])) == 1
    assert client.threads.count(**chats) == before + 1


def test_a_tool_is_written_approved_attached_and_tried(sign_in, client, deployment):
    deployment.sql("TRUNCATE tools_tool CASCADE")  # Another test takes the same name.
    shop = client.assistants.create("agent", name="Shop")["assistant_id"]
    author = sign_in("olivia")
    author.get_by_role("link", name="Tool registry").click()
    author.get_by_role("link", name="New tool").click()
    author.get_by_label("Name").fill("check_stock")
    author.get_by_label("Description").fill("Tell how many of a product are in stock.")
    author.get_by_label("JSON schema").fill(json.dumps(SCHEMA))
    author.get_by_label("Scopes").fill("stock:read")
    author.get_by_role("button", name="Save for review").click()
    expect(author.get_by_role("button", name="Approve").first).to_be_disabled()

    page = sign_in("omar")
    page.goto(author.url)
    stage = page.get_by_role("region", name="Playground")
    stage.get_by_role("button", name="Approve").click()
    stage.get_by_label("Assistant").fill(shop)
    stage.get_by_role("button", name="Attach").click()
    expect(stage).to_contain_text("Shop")
    expect(page.get_by_role("region", name="Production")).to_contain_text("in review")

    page.goto(f"/admin/playground/?assistant={shop}")
    expect(page.get_by_role("region", name="Tools")).to_contain_text("check_stock")
    send(page, "Is the teapot in stock?")
    expect(page.get_by_role("log")).to_contain_text("Done. We have 3 of teapot in stock.")
