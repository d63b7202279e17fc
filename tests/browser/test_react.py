"""The React example and the JS SDK, against a server with authentication and a mount prefix."""

import json
import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser.conftest import PATIENCE_MS
from tests.console import test_api_examples as docs
from tests.harness import ROOT, Deployment, scratch_dir
from tests.harness.npm import installed_packages, run

EXAMPLE = ROOT / "examples/react"
KEY = {"x-api-key": "ticket-office"}
OFFER = "The next train to Oslo leaves at 9:15, and a window seat is free."
HOSTILE = "'\"></script><img src=x onerror=window.ran=1>{{shadowRootId}}&quot;\\"
# The example sends no credentials, so they are added as an app's own `defaultHeaders` would be.
WITH_KEY = f"""
    const plainFetch = fetch;
    fetch = (url, init) =>
        plainFetch(url, {{ ...init, headers: {{ ...init.headers, ...{json.dumps(KEY)} }} }});
"""


@pytest.fixture(scope="module")
def example():
    copy = scratch_dir() / "react"
    made = shutil.ignore_patterns("node_modules", "dist", ".agentserver*")
    shutil.copytree(EXAMPLE, copy, ignore=made)
    shutil.copytree(Path(__file__).parent / "react", copy, dirs_exist_ok=True)
    config = json.loads((copy / "langgraph.json").read_text())
    config |= {"graphs": {"agent": "./held.py:graph"}, "auth": {"path": "./security.py:auth"}}
    (copy / "langgraph.json").write_text(json.dumps(config))
    (copy / "node_modules").symlink_to(installed_packages(EXAMPLE))
    return copy


@pytest.fixture(scope="module")
def deployment(example):
    with Deployment(example / "langgraph.json", env={"MOUNT_PREFIX": "/api"}) as started:
        for process in [started.start_api(wait=False), started.start_worker(wait=False)]:
            process.wait_until_ready()
        yield started


@pytest.fixture(scope="module")
def url(deployment):
    return f"{deployment.url}/api"


@pytest.fixture(scope="module")
def site(example, url):
    """The page has an origin of its own, as a real one does."""
    run(example, "env", f"API_URL={url}", "npm", "run", "build")
    script = (example / "dist/page.js").read_text()
    assert url in script and "127.0.0.1:2024" not in script
    handler = partial(SimpleHTTPRequestHandler, directory=example / "dist")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def page(browser, site):
    faults = []
    with browser.new_context() as context:
        context.set_default_timeout(PATIENCE_MS)
        context.add_init_script(WITH_KEY)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.goto(site)
        yield page
        expect(page.get_by_role("alert")).to_have_count(0)
    assert not faults


@pytest.fixture
def hold(example):
    (path := example / "hold").touch()
    yield path
    path.unlink(missing_ok=True)


def ask(page, destination):
    page.get_by_label("Where to?").fill(destination)
    page.get_by_role("button", name="Send").click()


def test_a_reply_streams_and_is_rejoined_after_a_reload(page, hold, deployment):
    reply = page.locator("article.ai")
    ask(page, "Oslo")
    expect(reply).to_have_text("The next train to Oslo")
    page.reload()
    # Half a reply is in no checkpoint, so only the rejoined stream can have brought it.
    expect(reply).to_have_text("The next train to Oslo")
    hold.unlink()
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")
    expect(page.locator("article")).to_have_text(["Oslo", OFFER])
    page.get_by_role("button", name="No").click()
    expect(reply).to_have_text([OFFER, "Nothing was booked."])


def test_an_answered_interrupt_brings_a_component_from_the_server(page):
    ticket = page.get_by_role("region", name="Ticket")
    ask(page, "Oslo")
    expect(page.get_by_role("button", name="Yes")).to_be_enabled()
    page.reload()
    expect(page.get_by_role("group")).to_contain_text("Book this seat?")
    page.get_by_role("button", name="Yes").click()
    expect(ticket).to_have_text("To Oslo9:15, seat 42")
    expect(ticket).to_have_css("border-top-style", "dashed")
    page.reload()
    expect(ticket).to_contain_text("To Oslo")


def test_a_second_tab_joins_the_reply_and_waits_for_the_question(page, hold):
    ask(page, "Oslo")
    expect(page.locator("article.ai")).to_have_text("The next train to Oslo")
    second = page.context.new_page()
    second.goto(page.url)
    expect(second.locator("article.ai")).to_have_text("The next train to Oslo")
    expect(second.get_by_role("button", name="Yes")).to_have_count(0)
    hold.unlink()
    expect(second.get_by_role("group")).to_contain_text("Book this seat?")
    second.get_by_role("button", name="No").click()
    expect(second.locator("article.ai").last).to_have_text("Nothing was booked.")


@pytest.mark.parametrize("unknown", ["nonsense", "0e0e0e0e-0000-4000-8000-000000000000"])
def test_an_unknown_thread_leads_to_a_new_one(page, site, unknown):
    page.goto(f"{site}/#{unknown}")
    expect(page.get_by_role("alert")).to_have_text("There is no such conversation. Start a new one")
    page.get_by_role("link", name="Start a new one").click()
    ask(page, "Oslo")
    expect(page.get_by_role("group")).to_contain_text("Book this seat?")


def test_props_are_data(page):
    ask(page, HOSTILE)
    page.get_by_role("button", name="Yes").click()
    expect(page.get_by_role("heading", level=2)).to_have_text(f"To {HOSTILE}")
    assert page.evaluate("window.ran") is None


def test_a_name_is_data(page, http):
    tags = http.post("/ui/agent", json={"name": HOSTILE}, headers=KEY).text
    arguments = page.evaluate(
        """tags => new Promise(resolve => {
            const render = (...given) => resolve(given);
            Object.defineProperty(window, "__LGUI_agent", { get: () => ({ render }), set() {} });
            const filled = tags.replace("{{shadowRootId}}", "root");
            document.body.append(document.createRange().createContextualFragment(filled));
        })""",
        tags,
    )
    assert arguments == [HOSTILE, "root"]
    expect(page.locator("img")).to_have_count(0)


def test_asking_needs_credentials_and_assets_do_not(http, url):
    assert http.post("/ui/agent", json={"name": "ticket"}).status_code == 401
    tags = http.post("/ui/agent", json={"name": "ticket"}, headers=KEY).text
    style, script = re.findall(r'(?:href|src)="([^"]+)"', tags)
    assert (style, script) == (f"{url}/ui/agent/entrypoint.css", f"{url}/ui/agent/entrypoint.js")
    assert http.get(style).headers["content-type"] == "text/css; charset=utf-8"
    unchanged = {"If-None-Match": http.get(script).headers["etag"]}
    assert http.get(script, headers=unchanged).status_code == 304


def test_the_examples_that_need_a_bundle_or_a_single_graph_work(deployment, url):
    http = deployment.http(url, headers=KEY)
    invoked = http.post("/invocations", json={"message": "Oslo"})
    for method, path, operation in docs.routes(http):
        if path.startswith(docs.ELSEWHERE):
            ids = {"invocation_id": invoked.headers["x-agent-invocation-id"]}
            docs.assert_works(http, docs.example(method, path, operation, ids.get))


def test_only_bundled_files_are_served(http):
    for path in ["agent/index.jsx", "agent/ui.build", "other/entrypoint.js", "agent/%2e%2e"]:
        assert http.get(f"/ui/{path}").status_code == 404
    assert http.get("/ui/agent/..%2f..%2fbooking.py", headers=KEY).status_code == 422
    assert http.post("/ui/other", json={"name": "ticket"}, headers=KEY).status_code == 404
    for body in [{}, {"name": 1}, {"name": "x" * 1001}, []]:
        assert http.post("/ui/agent", json=body, headers=KEY).status_code == 422


def test_a_component_that_cannot_be_bundled_is_named(deployment, example):
    (example / "ui/broken.jsx").write_text("export default { broken: <div> };")
    config = {"graphs": {"agent": "./booking.py:graph"}, "ui": {"agent": "./ui/broken.jsx"}}
    (example / "broken.json").write_text(json.dumps(config))
    refused = deployment.manage("buildui", "--config", "broken.json", check=False)
    assert refused.returncode == 1
    assert "ui/broken.jsx:1" in refused.stderr
    assert "Traceback" not in refused.stderr


@pytest.mark.parametrize(
    "case", ["assistants", "threads", "runs", "reconnection", "storeAndCrons", "sse", "websocket"]
)
def test_the_js_client(example, url, case):
    run(example, "node", "--experimental-websocket", "client.js", url, case, timeout=90)
