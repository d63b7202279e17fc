"""Calling into Node, from any event loop. `src/channel.mts` is the other side.

While a call lasts, Node may stream *parts*, and use the call's *services*: it *asks* one and waits
for the answer, or only *tells* it. Services run in the caller's context, and begin in order.
"""

import asyncio
import inspect
import itertools
import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing, suppress
from typing import Any

from agentserver.background import eventloop
from agentserver.node import errors, store, values, web
from agentserver.node.errors import NodeDied, Refusal
from agentserver.node.process import NodeProcess
from agentserver.telemetry import logs

Services = Mapping[str, Callable[..., Any]]

_SECONDS_TO_STOP = 1.5

_EVERYWHERE = {"store": store.batch}
"""The services that Node has outside any call too."""

_numbers = itertools.count(1)
_lock = threading.Lock()
_process: NodeProcess | None = None


def running() -> NodeProcess:
    """This process's Node. It is started at its first use, and again after it has died."""
    global _process
    with _lock:
        if not (_process and _process.is_alive):
            lasting = _Lasting()
            _process = lasting.process = NodeProcess(lasting, is_replacement=bool(_process))
        return _process


async def call(method: str, params: Any, services: Services | None = None, **options: Any) -> Any:
    """Make a call that streams nothing, and give its result."""
    return await Call(method, params, services, **options).result()


class Call:
    """One call. `process` ties it to a Node that holds something for it.

    `is_run` says that it executes a run's code, which counts when Node dies.
    """

    def __init__(
        self,
        method: str,
        params: Any,
        services: Services | None = None,
        *,
        process: NodeProcess | None = None,
        is_run: bool = False,
    ) -> None:
        self.is_run = is_run
        self._number, self._process = next(_numbers), process or running()
        self._first = "call", self._number, method, params, {"ids": dict(logs.ids.get())}
        self._fetches = web.Fetches()
        own: Services = {"fetch": self._fetches.start, "read_fetched": self._fetches.read}
        self._services: Services = {**_EVERYWHERE, **own, **(services or {})}
        self._loop, self._woken = asyncio.get_running_loop(), asyncio.Event()
        self._frames: deque[bytes | NodeDied] = deque()
        self._decoder = values.Decoder()
        self._tasks: set[asyncio.Task[None]] = set()
        self._failure: BaseException | None = None
        self._is_over = False
        self._result = None

    async def result(self) -> Any:
        async with aclosing(self.parts()) as parts:
            async for _ in parts:
                pass
        return self._result

    async def parts(self) -> AsyncGenerator[Any, None]:
        """Make the call. Closing the generator aborts it."""
        first = values.encode(self._first)
        self._process.attach(self._number, self)
        try:
            self._process.send(first)
            while not self._is_over:
                if self._failure:
                    raise self._failure
                if not self._frames:
                    await self._arrival()
                elif part := self._take():
                    yield part[0]
            if self._tasks:  # Node has not waited for these, and one may never end.
                await asyncio.wait(self._tasks, timeout=_SECONDS_TO_STOP)
            if self._failure:
                raise self._failure
        finally:
            await self._finish()

    def signal(self, name: str) -> None:
        """Send "abort" or "drain", from any thread."""
        self._process.send(values.encode([name, self._number]))

    def receive(self, arrived: list[bytes] | NodeDied) -> None:
        self._frames.extend([arrived] if isinstance(arrived, NodeDied) else arrived)
        with suppress(RuntimeError):  # The loop may have been closed.
            self._loop.call_soon_threadsafe(self._woken.set)

    async def _arrival(self) -> None:
        await self._woken.wait()
        self._woken.clear()

    def _take(self) -> list[Any] | None:
        """Act on the next frame. It gives a list if that holds a part."""
        if isinstance(frame := self._frames.popleft(), NodeDied):
            self._is_over, self._failure = True, self._failure or frame
            return None
        if (decoded := self._decoder.decode(frame))[0] == "part":
            return decoded[1:]
        match decoded:
            case ["tell", service, arguments]:
                self._begin(None, service, arguments)
            case ["ask", number, service, arguments]:
                self._begin(number, service, arguments)
            case ["done", result]:
                self._is_over, self._result = True, result
            case ["failed", error]:
                self._is_over, self._failure = True, self._failure or errors.thrown(error)
        return None

    def _begin(self, number: int | None, service: str, arguments: list[Any]) -> None:
        task = asyncio.create_task(self._serve(number, service, arguments))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, number: int | None, service: str, arguments: list[Any]) -> None:
        try:
            answer = self._services[service](*arguments)
            answer = await answer if inspect.isawaitable(answer) else answer
            reply = values.encode(["answer", self._number, number, answer])
        except asyncio.CancelledError:
            raise
        except Refusal as refusal:
            reply = values.encode(["refusal", self._number, number, refusal.described])
        except BaseException as error:  # A run's limit is no `Exception`.
            if self._failure is None or isinstance(self._failure, NodeDied):
                self._failure = error
            self.signal("abort")
            self._woken.set()
            reply = values.encode(["refusal", self._number, number, {"message": str(error)}])
        if number:
            self._process.send(reply)

    async def _finish(self) -> None:
        """Give an aborted call a moment to stop, in which it may still store what it has done."""
        try:
            if not self._is_over:
                self.signal("abort")
                with suppress(TimeoutError):
                    async with asyncio.timeout(_SECONDS_TO_STOP):
                        while not self._is_over:
                            if self._frames:
                                self._take()
                            else:
                                await self._arrival()
        finally:
            self._process.detach(self._number, was_stopped=self._is_over)
            if not self._is_over:
                self.signal("abandon")
            for task in self._tasks:
                task.cancel()
            self._decoder.close()
            await self._fetches.close()


class _Lasting:
    """Serves what Node asks outside any call, as when a timer uses the store after its run."""

    is_run = False
    process: NodeProcess

    def receive(self, arrived: list[bytes] | NodeDied) -> None:
        for frame in arrived if isinstance(arrived, list) else ():
            eventloop.spawn(self._serve(*values.Decoder().decode(frame)[1:]))

    async def _serve(self, number: int, service: str, arguments: list[Any]) -> None:
        try:
            reply = ["answer", 0, number, await _EVERYWHERE[service](*arguments)]
        except Exception as error:
            refusal = error if isinstance(error, Refusal) else Refusal(error)
            reply = ["refusal", 0, number, refusal.described]
        self.process.send(values.encode(reply))
