"""What each serving process holds open, or checks, between its start and its end."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any, Literal

Role = Literal["api", "worker", "scheduler"]
Resource = Callable[[Role], AbstractAsyncContextManager[Any]]

_resources: list[Resource] = []


def register(resource: Resource) -> None:
    """Add a resource, from `AppConfig.ready`. Raising `ConfigError` on entry stops start-up."""
    _resources.append(resource)


@asynccontextmanager
async def holding(role: Role) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        for resource in _resources:
            await stack.enter_async_context(resource(role))
        yield
