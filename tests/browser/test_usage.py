"""From the usage report, and from a run's waterfall to a tool's payloads."""

from pathlib import Path

from playwright.sync_api import expect

from tests.console.support import say


def test_staff_follow_a_run_to_its_tool_and_a_cost_to_its_day(sign_in, client, deployment):
    thread_id = client.threads.create()["thread_id"]
    run = client.runs.create(thread_id, "support", input=say("Where is order 7?"))
    client.runs.join(thread_id, run["run_id"])
    deployment.sql(
        """INSERT INTO run_steps_usagetotal (day, key, user_id, fairness_group, assistant_id,
               graph_id, model, provider, calls, unpriced_calls, unmeasured_calls, input_tokens,
               output_tokens, cached_tokens, reasoning_tokens, cost_usd)
           SELECT (now() AT TIME ZONE 'UTC')::date - n, gen_random_uuid(), 'una', 'una', %s,
                  'support', 'gpt-5', 'openai', 1, 0, 0, 100, 10, 0, 0, 2 * n
           FROM generate_series(1, 2) n""",
        [run["assistant_id"]],
    )
    page = sign_in("audrey")

    page.goto(f"/admin/runs/run/{run['run_id']}/")
    first, second = (bar.bounding_box() for bar in page.locator(".of-model .track i").all())
    tool = page.locator(".of-tool .track i").bounding_box()
    assert first["width"] > 50 and first["x"] + first["width"] <= tool["x"] + 1 <= second["x"] + 1
    page.get_by_role("link", name="look_up_order").click()
    expect(page.locator("main")).to_contain_text('"order_id": 7')
    expect(page.locator("main")).to_contain_text("Order 7 is a teapot")
    page.get_by_role("link", name="All steps").click()
    expect(page.locator("tr:target")).to_contain_text("look_up_order")

    page.get_by_role("link", name="Usage", exact=True).click()
    page.get_by_role("link", name="By user").click()
    page.get_by_role("link", name="una", exact=True).click()
    expect(page.locator(".totals")).to_contain_text("$6.00")
    older, newer = page.locator(".chart .bar a").all()
    assert 1.9 < older.bounding_box()["height"] / newer.bounding_box()["height"] < 2.1
    older.click()
    expect(page.locator(".totals")).to_contain_text("$4.00")
    with page.expect_download() as download:
        page.get_by_role("link", name="Full detail as CSV").click()
    assert '"una","una"' in Path(download.value.path()).read_text().splitlines()[1]
