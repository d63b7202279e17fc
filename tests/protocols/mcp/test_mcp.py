import asyncio
import json

import httpx
import pytest
from mcp import Client

from tests.harness import eventually

OSLO = {"address": {"city": "Oslo"}}


def request(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def call(http, name, **arguments):
    body = request("tools/call", name=name, arguments=arguments)
    return http.post("/mcp", json=body).json()["result"]


def listed(http):
    tools = http.post("/mcp", json=request("tools/list")).json()["result"]["tools"]
    return {tool["name"]: tool for tool in tools}


@pytest.mark.parametrize(
    ("mode", "version"),
    [("legacy", "2025-11-25"), ("auto", "2026-07-28"), ("2026-07-28", "2026-07-28")],
)
def test_the_official_client_lists_and_calls_tools(url, mode, version):
    async def use():
        async with Client(f"{url}/mcp", mode=mode) as client:
            assert client.protocol_version == version
            names = {tool.name for tool in (await client.list_tools()).tools}
            said = await client.call_tool("chat", {"messages": "hi"})
            return names, said, await client.call_tool("ship", OSLO)

    names, said, shipped = asyncio.run(use())
    assert names >= {"chat", "opaque", "ship", "double", "broken"}
    assert (said.content[0].text, said.is_error) == ("HI", False)
    assert shipped.structured_content["label"] == "to Oslo"


def test_a_graph_without_a_schema_is_still_a_tool(http):
    tools = listed(http)
    assert tools["opaque"]["inputSchema"]["type"] == tools["broken"]["inputSchema"]["type"]
    assert tools["opaque"]["inputSchema"]["type"] == "object"
    assert call(http, "opaque", text="abc")["structuredContent"] == {"text": "cba"}
    failed = call(http, "broken")
    assert failed["isError"] and "no graph today" in failed["content"][0]["text"]


def test_a_schema_keeps_only_the_definitions_that_it_uses(http):
    tools = listed(http)
    assert "$defs" not in tools["chat"]["inputSchema"]
    assert list(tools["ship"]["inputSchema"]["$defs"]) == ["Address"]


def test_an_input_that_is_not_an_object_goes_under_input(http):
    assert listed(http)["double"]["inputSchema"]["properties"]["input"]["type"] == "integer"
    assert call(http, "double", input=21)["content"][0]["text"] == "42"


def test_a_new_assistant_never_takes_a_name_that_is_in_use(client, http):
    titles = ["chat", "x" * 200, "x" * 200, "日本語"]
    made = [client.assistants.create("double", name=title)["assistant_id"] for title in titles]
    tools = listed(http)
    assert len([name for name, tool in tools.items() if tool["title"] in titles]) == 5
    assert max(map(len, tools)) == 64
    assert call(http, "chat", messages="hi")["content"][0]["text"] == "HI"
    assert call(http, f"chat_{made[0].replace('-', '')}", input=1)["content"][0]["text"] == "2"


def test_an_interrupt_and_bad_arguments_are_tool_errors(http):
    asked, refused = call(http, "ship", **OSLO, ask=True), call(http, "ship", address=5)
    assert asked["isError"] and "sure?" in asked["content"][0]["text"]
    assert refused["isError"] and "address" in refused["content"][0]["text"]


def test_hanging_up_cancels_the_run(deployment, http):
    body = request("tools/call", name="ship", arguments={**OSLO, "sleep": 600})
    with http.stream("POST", "/mcp", json=body):
        eventually(lambda: deployment.sql("SELECT 1 FROM runs_run WHERE status = 'running'"))
    eventually(lambda: deployment.sql("SELECT 1 FROM runs_run WHERE status = 'interrupted'"))


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        (b"", 400, -32700),
        (b"{", 400, -32700),
        (b"[" * 500 + b"]" * 500, 400, -32700),
        ([request("ping")], 400, -32600),
        ({**request("ping"), "id": {}}, 400, -32600),
        ({**request("ping"), "method": 5}, 400, -32600),
        ({**request("ping"), "params": []}, 200, -32602),
        (request("tools/call"), 200, -32602),
        (request("tools/call", name="chat", arguments="hi"), 200, -32602),
        (request("tools/list", cursor="nonsense"), 200, -32602),
    ],
    ids=range(10),
)
def test_bad_input_is_a_json_rpc_error_and_starts_nothing(deployment, url, body, status, code):
    before = deployment.sql("SELECT count(*) FROM runs_run")
    response = httpx.post(f"{url}/mcp", **{"content" if type(body) is bytes else "json": body})
    assert (response.status_code, response.json()["error"]["code"]) == (status, code)
    assert deployment.sql("SELECT count(*) FROM runs_run") == before


@pytest.mark.parametrize(
    ("method", "version", "headers", "status", "code"),
    [
        ("tools/call", "2026-07-28", {"Mcp-Name": "=?base64?Y2hhdA==?="}, 200, None),
        ("tools/call", "2026-07-28", {"Mcp-Name": "ship"}, 400, -32020),
        ("tools/call", "2026-07-28", {}, 400, -32020),
        ("tools/list", "2026-07-28", {"Mcp-Method": "tools/call"}, 400, -32020),
        ("tools/list", "2026-07-28", {"MCP-Protocol-Version": "2025-11-25"}, 400, -32020),
        ("tools/list", None, {"MCP-Protocol-Version": "2026-07-28"}, 400, -32602),
        ("tools/list", "2099-01-01", {}, 400, -32022),
        ("ping", "2026-07-28", {}, 404, -32601),
    ],
)
def test_the_rules_of_a_revision_without_a_handshake(http, method, version, headers, status, code):
    meta = {
        "io.modelcontextprotocol/protocolVersion": version,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    body = request(method, name="chat", arguments={"messages": "hi"}, _meta=version and meta)
    headers = {"MCP-Protocol-Version": version, "Mcp-Method": method} | headers
    response = http.post("/mcp", json=body, headers=headers)
    error = response.json().get("error", {})
    assert (response.status_code, error.get("code")) == (status, code)
    assert code != -32022 or "2026-07-28" in error["data"]["supported"]


def test_a_strangers_page_is_refused_and_starts_nothing(deployment, http):
    def post(origin, **headers):
        body = json.dumps(request("tools/call", name="chat", arguments={"messages": "hi"}))
        headers |= {"Origin": origin, "Content-Type": "text/plain"}
        return http.post("/mcp", content=body, headers=headers)

    before = deployment.sql("SELECT count(*) FROM runs_run")
    for refused in (post("https://a.example"), post("null"), post("http://a.test", Host="a.test")):
        assert (refused.status_code, "CORS_ALLOW_ORIGINS" in refused.text) == (403, True)
    assert deployment.sql("SELECT count(*) FROM runs_run") == before
    assert post("http://localhost:6274").json()["result"]["isError"] is False


def test_an_origin_that_the_project_names_may_call(deployment):
    with deployment.start_api(env={"CORS_ALLOW_ORIGINS": "https://a.example"}) as api:
        for origin, status in [("https://a.example", 200), ("https://b.example", 403)]:
            reply = httpx.post(f"{api.url}/mcp", json=request("ping"), headers={"Origin": origin})
            assert reply.status_code == status


def test_a_long_list_of_tools_comes_in_pages(client, http):
    for number in range(100):
        client.assistants.create("double", name=f"many {number}")
    first = http.post("/mcp", json=request("tools/list")).json()["result"]
    rest = http.post("/mcp", json=request("tools/list", cursor=first["nextCursor"])).json()[
        "result"
    ]
    names = [tool["name"] for tool in first["tools"] + rest["tools"] if "many" in tool["name"]]
    assert (names, "nextCursor" in rest) == ([f"many_{number}" for number in range(100)], False)
