"""Built-in API keys. They are required from the time that the first one is made."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from django.db import Error
from starlette.types import Scope

from agentserver import db
from agentserver.api.errors import Unauthorized
from agentserver.auth.callers import Caller
from agentserver.auth.models import ApiKey

_REFRESH_SECONDS = 2

required = False
"""Kept fresh in the background, so that an open server's requests cost no query."""


@asynccontextmanager
async def watch_required() -> AsyncIterator[None]:
    """Keep `required` up to date for as long as the block lasts."""
    await _refresh()
    watcher = asyncio.create_task(_keep_refreshing())
    try:
        yield
    finally:
        watcher.cancel()


def authenticate(scope: Scope) -> Caller:
    """The caller whose key the request carries. It raises `Unauthorized` if there is none."""
    if not (text := dict(scope["headers"]).get(b"x-api-key")):
        raise Unauthorized("Send an API key in the x-api-key header.")
    active = ApiKey.objects.filter(digest=ApiKey.digest_of(text), revoked_at=None)
    if not (name := active.values_list("name", flat=True).first()):
        raise Unauthorized("The API key is unknown or revoked.")
    return Caller(api_key=name)


async def _refresh() -> None:
    global required
    required = await db.run(ApiKey.objects.exists)


async def _keep_refreshing() -> None:
    while True:
        await asyncio.sleep(_REFRESH_SECONDS)
        with suppress(Error):
            await _refresh()
