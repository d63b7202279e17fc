"""A newcomer opens the server's address, and makes a run from `/docs`."""

from playwright.sync_api import expect

from tests.browser.test_console import shoot


def test_the_home_page_leads_to_a_run_made_by_try_it_out(page, client):
    for link, heading in (("Playground", "Playground"), ("Admin", "Dashboard"), ("API", None)):
        page.goto("/")
        page.get_by_role("link", name=link).click()
        expect(page.get_by_role("heading", name=heading or "Agent Server").first).to_be_visible()
    first = page.locator(".opblock-tag-section").first
    expect(first.get_by_role("heading").first).to_contain_text("start here")
    shoot(page, "docs")
    answers = []
    for route in first.locator(".opblock").all():
        route.locator(".opblock-summary-control").click()
        route.get_by_role("button", name="Try it out").click()
        with page.expect_response(lambda response: "/static/" not in response.url) as answer:
            route.get_by_role("button", name="Execute").click()
        expect(route.locator(".live-responses-table .response .response-col_status")).to_have_text(
            "200"
        )
        answers.append(answer.value.json())
    assistants, thread, result, state = answers
    assert assistants[0]["graph_id"] and result["messages"][0]["content"] == "Hello"
    assert state["values"] == result == client.threads.get(thread["thread_id"])["values"]
