import json

from playwright.sync_api import expect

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
    page.get_by_role("button", name="Stop").click()
    expect(log).to_contain_text("The run was stopped.")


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
