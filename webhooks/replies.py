"""Keeping the start of a receiver's refusal, so that staff can read why it refused."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import httpx

from agentserver.encoding import storable
from agentserver.graphs.secrets import is_plain_word, is_secret
from webhooks import config

LONGEST = 2000

_SHORTEST_SECRET = 6
# More than is kept, so that a secret which straddles the end is still recognized.
_MOST_READ = 4 * LONGEST


async def excerpt(response: httpx.Response, url: httpx.URL, payload: Any) -> str:
    """The start of the reply's body, without the secrets that it quotes of the request."""
    if response.headers.get("content-encoding", "identity") != "identity":
        return "(compressed)"  # Unpacking could make a small reply a huge one.
    body = b""
    with suppress(TimeoutError, httpx.HTTPError):
        async with asyncio.timeout(min(1, config.current().timeout_seconds / 4)):
            async for piece in response.aiter_raw():
                if len(body := body + piece) >= _MOST_READ:
                    break
    text = storable(body[:_MOST_READ].decode(errors="replace"))
    secrets = {*_secrets_of_request(url), *_secrets_in(payload)}
    for secret in sorted({*secrets, *map(quote, secrets)}, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "(hidden)")
    return f"{text[:LONGEST]}…" if len(text) > LONGEST else text


def _secrets_of_request(url: httpx.URL) -> list[str]:
    first, *rest = url.path.removeprefix("/").split("/")
    headers = [word for value in config.current().headers.values() for word in value.split()[-1:]]
    path = rest if is_plain_word(first) else [first, *rest]
    return [url.password, *path, *url.params.values(), *headers]


def _secrets_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from [item] if isinstance(item, str) and is_secret(key) else _secrets_in(item)
    elif isinstance(value, list):
        for item in value:
            yield from _secrets_in(item)
