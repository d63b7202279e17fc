"""Built-in API keys. They are required from the time that the first one is made."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from django.db import Error
from starlette.types import Scope

from agentserver.core import db
from agentserver.core.auth import Caller
from agentserver.core.errors import Unauthorized
from agentserver.core.models import ApiKey

_LOOK_SECONDS = 2
_ACTIVE = "SELECT name FROM core_apikey WHERE digest = %(digest)s AND revoked_at IS NULL"

required = False
"""Kept fresh in the background, so that an open server's requests cost no query."""


@asynccontextmanager
async def watching() -> AsyncIterator[None]:
    await _look()
    watcher = asyncio.create_task(_keep_looking())
    try:
        yield
    finally:
        watcher.cancel()


async def holder(scope: Scope) -> Caller:
    if not (text := dict(scope["headers"]).get(b"x-api-key")):
        raise Unauthorized("Send an API key in the x-api-key header.")
    if not (found := await db.run(db.execute, _ACTIVE, {"digest": ApiKey.digest_of(text)})):
        raise Unauthorized("The API key is unknown or revoked.")
    return Caller(api_key=found[0][0])


async def _look() -> None:
    global required
    required = await db.run(ApiKey.objects.exists)


async def _keep_looking() -> None:
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        with suppress(Error):
            await _look()
