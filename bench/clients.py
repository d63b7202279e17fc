"""What the workloads talk to."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import aiohttp

Json = dict[str, Any]


class WrongAnswer(Exception):
    pass


def expect(ok: bool, problem: str) -> None:
    if not ok:
        raise WrongAnswer(problem)


def say(text: str) -> Json:
    return {"messages": [{"type": "human", "content": text}]}


class Client(Protocol):
    """What the workloads need: `Http` below, or the serverless one in floor.py."""

    async def create(self, metadata: Json | None = None) -> str: ...
    async def delete(self, thread: str) -> None: ...
    async def run(self, thread: str, graph: str, values: Json) -> Json: ...
    async def update(self, thread: str, values: Json, node: str) -> None: ...
    def chat(self, thread: str, tokens: int) -> AsyncIterator[str]: ...


@dataclass
class Http:
    pool: aiohttp.ClientSession
    url: str
    via: str

    @asynccontextmanager
    async def _open(
        self, method: str, path: str, body: Json | None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        request = self.pool.request(method, self.url + path, json=body, allow_redirects=False)
        async with request as response:
            if response.status >= 300:
                raise WrongAnswer(f"HTTP {response.status} {await response.content.read(100)!r}")
            yield response

    async def call(self, method: str, path: str, body: Json | None = None) -> Any:
        async with self._open(method, path, body) as response:
            return json.loads(await response.read() or "null")

    async def _events(self, thread: str, body: Json, wanted: bytes) -> AsyncIterator[Any]:
        """Start a streamed run and yield the data of each `wanted` event until the stream ends."""
        name, rest = b"", b""
        data: list[bytes] = []
        async with self._open("POST", f"/threads/{thread}/runs/stream", body) as response:
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    if line.startswith(b"event:"):
                        name = line[6:].strip()
                    elif line.startswith(b"data:"):
                        data.append(line[5:])
                    elif line in (b"", b"\r"):
                        if name == b"error":
                            raise WrongAnswer(f"error event {b''.join(data)[:100]!r}")
                        if name == wanted:
                            yield json.loads(b"\n".join(data))
                        name, data = b"", []

    async def create(self, metadata: Json | None = None) -> str:
        return str((await self.call("POST", "/threads", {"metadata": metadata or {}}))["thread_id"])

    async def delete(self, thread: str) -> None:
        await self.call("DELETE", f"/threads/{thread}")

    async def run(self, thread: str, graph: str, values: Json) -> Json:
        body: Json = {"assistant_id": graph, "input": values}
        result: Json = {}
        if self.via == "wait":
            result = await self.call("POST", f"/threads/{thread}/runs/wait", body)
        else:
            async for state in self._events(thread, body | {"stream_mode": ["values"]}, b"values"):
                result = state
        expect("__error__" not in result, f"run failed: {result.get('__error__')}")
        return result

    async def update(self, thread: str, values: Json, node: str) -> None:
        await self.call("POST", f"/threads/{thread}/state", {"values": values, "as_node": node})

    async def chat(self, thread: str, tokens: int) -> AsyncIterator[str]:
        body = {
            "assistant_id": "chat",
            "input": say("go"),
            "config": {"configurable": {"tokens": tokens}},
            "stream_mode": ["messages-tuple"],
        }
        async for message, _ in self._events(thread, body, b"messages"):
            if message["content"]:
                yield message["content"]
