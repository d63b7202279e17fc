"""Sending one webhook: a signed POST to an address that the policy has just approved."""

import asyncio
import base64
import hmac
import socket
import ssl
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import UTC
from email.utils import parsedate_to_datetime
from functools import cache, partial
from http import HTTPStatus
from ipaddress import ip_address

import httpx
from django.utils import timezone

from agentserver import __version__, encoding
from webhooks import config, policy, replies
from webhooks.models import Delivery

Resolver = Callable[[str], Awaitable[list[str]]]

# A look-up cannot be cancelled, so slow ones must not fill the loop's own small pool.
_lookups = ThreadPoolExecutor(128, "lookup")


@dataclass(frozen=True)
class Outcome:
    """How an attempt ended, and whether another is worth making."""

    status_code: int | None = None
    error: str = ""
    retriable: bool = False
    retry_after: float = 0
    """How many seconds the receiver asked us to wait."""
    reply: str = ""

    @property
    def delivered(self) -> bool:
        return not self.error


async def lookup(host: str) -> list[str]:
    """Resolve a host name to its addresses."""
    ask = partial(socket.getaddrinfo, host, None, type=socket.SOCK_STREAM)
    found = await asyncio.get_running_loop().run_in_executor(_lookups, ask)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


async def attempt(delivery: Delivery, resolve: Resolver = lookup) -> Outcome:
    """Send a delivery once. Every failure is returned as an `Outcome`, never raised."""
    limit = config.current().timeout_seconds
    try:
        async with asyncio.timeout(limit):
            url = policy.checked_url(delivery.url)
            addresses = await resolve(url.raw_host.decode())
            if not policy.is_relative(delivery.url):
                addresses = _permitted(addresses, url.host)
            return await _post_to_any(addresses, url, delivery)
    except policy.Refused as refusal:
        return Outcome(error=str(refusal.detail))
    except TimeoutError:
        return Outcome(error=f"No answer within {limit:g} s", retriable=True)
    except Exception as error:  # Whatever went wrong, the attempt must leave its result.
        reason = encoding.storable(f"{type(error).__name__}: {error}")
        return Outcome(error=reason[:500], retriable=True)


def signature(keys: list[bytes], event_id: str, timestamp: str, body: bytes) -> str:
    """Sign a body with each key, as https://www.standardwebhooks.com specifies."""
    signed = f"{event_id}.{timestamp}.".encode() + body
    digests = (hmac.digest(key, signed, "sha256") for key in keys)
    return " ".join(f"v1,{base64.b64encode(digest).decode()}" for digest in digests)


def _permitted(addresses: list[str], host: str) -> list[str]:
    """Keep the addresses that the policy allows, or raise `Refused` if there are none."""
    permitted, refusal = [], policy.Refused(f"{host} has no address")
    for address in addresses:
        try:
            policy.check_address(ip_address(address), host)
            permitted.append(address)
        except policy.Refused as error:
            refusal = error
    if not permitted:
        raise refusal
    return permitted


async def _post_to_any(addresses: list[str], url: httpx.URL, delivery: Delivery) -> Outcome:
    share = config.current().timeout_seconds / min(len(addresses), 3)
    for address in addresses[:-1]:
        try:
            return await _post(address, url, delivery, connect_seconds=share)
        except (httpx.ConnectError, httpx.ConnectTimeout):
            continue
    return await _post(addresses[-1], url, delivery, connect_seconds=None)


async def _post(
    address: str, url: httpx.URL, delivery: Delivery, connect_seconds: float | None
) -> Outcome:
    """POST to the address itself, so that no second lookup can give another answer."""
    body, headers = _message(delivery)
    headers["host"] = url.netloc.decode()
    timeout = httpx.Timeout(None, connect=connect_seconds)
    async with (
        httpx.AsyncClient(verify=_tls(), trust_env=False, timeout=timeout) as client,
        client.stream(
            "POST",
            url.copy_with(host=address),
            content=body,
            headers=headers,
            extensions={"sni_hostname": url.raw_host.decode()},
        ) as response,
    ):
        if (outcome := _outcome_of(response)).delivered:
            return outcome
        return replace(outcome, reply=await replies.excerpt(response, url, delivery.payload))


def _message(delivery: Delivery) -> tuple[bytes, httpx.Headers]:
    settings, now = config.current(), timezone.now()
    body = encoding.dumps({**(delivery.payload or {}), "webhook_sent_at": now})
    event_id, timestamp = str(delivery.pk), str(int(now.timestamp()))
    headers = httpx.Headers(
        {
            "content-type": "application/json",
            "accept-encoding": "identity",
            "user-agent": f"agentserver/{__version__}",
        }
    )
    headers.update(settings.headers)
    headers.update({"webhook-id": event_id, "webhook-timestamp": timestamp})
    if settings.signing_keys:
        headers["webhook-signature"] = signature(settings.signing_keys, event_id, timestamp, body)
    return body, headers


def _outcome_of(response: httpx.Response) -> Outcome:
    """As in Standard Webhooks, only 410 says that a later attempt would fail too."""
    status = response.status_code
    if response.is_success:
        return Outcome(status)
    error = (
        "Redirects are not followed" if 300 <= status < 400 else f"The receiver answered {status}"
    )
    wait = _seconds_to_wait(response.headers.get("retry-after", ""))
    return Outcome(status, error, retriable=status != HTTPStatus.GONE, retry_after=wait)


def _seconds_to_wait(retry_after: str) -> float:
    """Read a `Retry-After`, which is a number of seconds or a date. Anything else is ignored."""
    if retry_after.isascii() and retry_after.isdigit():
        return float(retry_after)
    try:
        moment = parsedate_to_datetime(retry_after)
        return max(
            (moment.replace(tzinfo=moment.tzinfo or UTC) - timezone.now()).total_seconds(), 0
        )
    except (ValueError, OverflowError):
        return 0


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()
