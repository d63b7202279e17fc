"""The checks of a custom checkpointer and store that `agentserver check-backend` runs."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple
from uuid import uuid4

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.store.base import BaseStore

from agentserver.project.env import ConfigError
from agentserver.runtime import backends
from agentserver.store import backend as store_backend
from threads.checkpoints import backend as checkpoint_backend
from threads.checkpoints.external import CAPABILITIES, ExternalSaver, implements


class Outcome(NamedTuple):
    name: str
    verdict: str
    failures: Sequence[str] = ()


class _RecordingSaver(ExternalSaver):
    """Notes the threads that the conformance suite makes, so that they can be deleted."""

    def __init__(self, saver: BaseCheckpointSaver) -> None:
        super().__init__(saver, asyncio.get_running_loop())
        self.threads: set[str] = set()

    async def aput(self, config: RunnableConfig, *arguments: Any, **named: Any) -> RunnableConfig:
        self.threads.add(config["configurable"]["thread_id"])
        return await super().aput(config, *arguments, **named)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        self.threads.add(target_thread_id)
        await super().acopy_thread(source_thread_id, target_thread_id)


async def run_checks() -> list[Outcome]:
    if not find_spec("langgraph.checkpoint.conformance"):
        raise ConfigError("check-backend needs Agent Server's extra `check`")
    async with (
        checkpoint_backend.checkpointer_lifespan("scheduler"),
        store_backend.store_lifespan("scheduler"),
    ):
        return [*await _checkpointer(backends.checkpointer()), await _store(backends.store())]


async def _checkpointer(saver: BaseCheckpointSaver) -> list[Outcome]:
    from langgraph.checkpoint.conformance import checkpointer_test, validate

    recording, inner = (
        _RecordingSaver(saver),
        saver.inner if isinstance(saver, ExternalSaver) else saver,
    )
    lacking = {method[1:] for method, _ in CAPABILITIES.values() if not implements(inner, method)}

    @checkpointer_test(type(inner).__name__, skip_capabilities=lacking)
    async def registered() -> AsyncGenerator[BaseCheckpointSaver, None]:
        yield recording

    try:
        results = (await validate(registered)).results
    finally:
        for thread_id in recording.threads:
            await saver.adelete_thread(thread_id)
    return [
        Outcome(f"checkpointer {name}", _verdict(result), result.failures)
        for name, result in results.items()
    ]


def _verdict(result: Any) -> str:
    if not result.detected:
        return "not supported"
    return f"{result.tests_passed} passed, {result.tests_failed} failed"


async def _store(store: BaseStore) -> Outcome:
    try:
        checks = await _round_trip(store, ("agentserver-check", uuid4().hex))
    except Exception as error:
        return Outcome("store", "failed", [f"{type(error).__name__}: {error}"])
    wrong = [f"{name} gave the wrong answer" for name, right in checks.items() if not right]
    return Outcome("store", f"{len(checks) - len(wrong)} passed, {len(wrong)} failed", wrong)


async def _round_trip(store: BaseStore, namespace: tuple[str, ...]) -> dict[str, bool]:
    async def found(**options: Any) -> list[str]:
        return sorted(item.key for item in await store.asearch(namespace, **options))

    try:
        for key, number in (("a", 0), ("a", 1), ("b", 2)):
            await store.aput(namespace, key, {"number": number}, index=False)
        item = await store.aget(namespace, "a")
        checks = {
            "get": item is not None and item.value == {"number": 1},
            "search": await found() == ["a", "b"],
            "search with a filter": await found(filter={"number": 2}) == ["b"],
            "search with an offset": len(await found(offset=1)) == 1,
            "list_namespaces": await store.alist_namespaces(prefix=namespace) == [namespace],
        }
    finally:
        for key in "ab":
            await store.adelete(namespace, key)
    return checks | {"delete": await store.aget(namespace, "a") is None}
