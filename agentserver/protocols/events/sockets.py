"""Commands and any number of subscriptions over one WebSocket."""

import asyncio
import io
from contextlib import aclosing
from dataclasses import replace
from typing import Any
from uuid import uuid4

from channels.generic.websocket import AsyncWebsocketConsumer
from django.conf import settings
from django.core.handlers.asgi import ASGIRequest

from agentserver import db
from agentserver.api.errors import Invalid, TooLarge
from agentserver.api.parsers import parse_json
from agentserver.api.serializers import Options, Text, validated
from agentserver.api.views import ApiView, parse_id
from agentserver.encoding import Json, dumps
from agentserver.project import http
from agentserver.protocols.events import commands, errors, feed
from agentserver.protocols.events.subscriptions import Subscription
from agentserver.protocols.events.wire import NumberedEvent
from runs.views import origin_of
from threads import access
from threads.models import Thread

_MOST_SUBSCRIPTIONS = 1000


class _Unsubscribe(Options):
    subscription_id = Text()


class EventSocket(AsyncWebsocketConsumer):
    """A thread's WebSocket. One reader serves all subscriptions, so events keep their order."""

    def __init__(self) -> None:
        super().__init__()
        self._subscriptions: dict[str, Subscription] = {}
        self._reader: asyncio.Task[None] | None = None
        self._sending = asyncio.Lock()
        self._refused = False

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            self._stop_reading()

    async def connect(self) -> None:
        await self.accept()  # A browser is told nothing about a refused handshake.
        try:
            errors.require_support()
            self._caller = self.scope["caller"]
            self._thread_id = parse_id("thread_id", self.scope["url_route"]["kwargs"]["thread_id"])
            await db.run_request(self._thread)
        except Exception as error:
            await self._close_for(error)

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        if self._refused or not await self._reauthenticate():
            return
        command: Json = {"id": None}
        try:
            command = _parsed(text_data.encode() if text_data else bytes_data or b"")
            await self._execute(command)
        except Exception as error:
            await self._send(errors.status_and_body(error, command["id"])[1])

    async def _reauthenticate(self) -> bool:
        """Authenticate again, since a key may have been revoked after the handshake."""
        try:
            if authenticate := self.scope.get("authenticate"):
                self._caller = await authenticate()
        except Exception as error:
            await self._close_for(error)
        return not self._refused

    async def _execute(self, command: Json) -> None:
        if command["method"] == "subscription.subscribe":
            await self._subscribe(command)
        elif command["method"] == "subscription.unsubscribe":
            await self._unsubscribe(command)
        else:
            await self._send(await db.run_request(self._answer, command))

    async def _subscribe(self, command: Json) -> None:
        """Add a subscription, and restart the reader to replay for it. Others skip repeats."""
        subscription, subscription_id = Subscription.of(command["params"]), str(uuid4())
        if len(self._subscriptions) >= _MOST_SUBSCRIPTIONS:
            raise Invalid(f"A socket holds at most {_MOST_SUBSCRIPTIONS} subscriptions.")
        thread = await db.run_request(self._thread)
        async with self._sending:
            self._stop_reading()
        self._subscriptions[subscription_id] = subscription
        await self._succeed(command, subscription_id=subscription_id)
        self._reader = asyncio.create_task(self._read(thread))

    async def _unsubscribe(self, command: Json) -> None:
        subscription_id = validated(_Unsubscribe, command["params"])["subscription_id"]
        if not self._subscriptions.pop(subscription_id, None):
            raise errors.ProtocolError(
                "no_such_subscription", "This socket has no such subscription."
            )
        if not self._subscriptions:
            async with self._sending:
                self._stop_reading()
        await self._succeed(command)

    async def _read(self, thread: Thread | None) -> None:
        since = min((each.since for each in self._subscriptions.values()), default=0)
        try:
            async with aclosing(feed.batches(self._caller, self._thread_id, thread, since)) as fed:
                async for batch in fed:
                    for item in batch:
                        await self._forward(item)
            raise access.not_found(self._thread_id)
        except Exception as error:
            await self._close_for(error)

    async def _forward(self, item: feed.Item) -> None:
        if not isinstance(item, NumberedEvent):
            await self._send(errors.status_and_body(item)[1])
            return
        async with self._sending:  # So that an event is never counted as taken and then not sent.
            if sum(each.takes(item) for each in self._subscriptions.values()):
                await self.send(item.json().decode())

    def _stop_reading(self) -> None:
        if self._reader:
            self._reader.cancel()

    def _thread(self) -> Thread | None:
        self._as_view()
        return feed.readable_or_none(self._caller, self._thread_id)

    def _answer(self, command: Json) -> Json:
        if http.config().disable_runs:
            raise errors.ProtocolError("not_supported", "Commands are off (http.disable_runs).")
        # The handshake's Idempotency-Key cannot stand for every command that follows it.
        origin = replace(origin_of(self._as_view()), key=None)
        return commands.execute(commands.Context(self._caller, self._thread_id, origin), command)

    def _as_view(self) -> ApiView:
        """A view with the handshake's headers, so a command counts against the rate limit."""
        view, request = ApiView(), ASGIRequest({**self.scope, "method": "GET"}, io.BytesIO())
        view.request = view.initialize_request(request)
        view.initial(view.request)
        return view

    async def _succeed(self, command: Json, **result: Any) -> None:
        await self._send({"type": "success", "id": command["id"], "result": result})

    async def _send(self, message: Json) -> None:
        await self.send(dumps(message).decode())

    async def _close_for(self, error: Exception) -> None:
        """Send the error and close. The SDKs read a close code as 4000 plus an HTTP status."""
        self._refused = True
        status, body = errors.status_and_body(error)
        await self._send(body)
        await self.close(4000 + status)


def _parsed(message: bytes) -> Json:
    if len(message) > settings.MAX_BODY_BYTES:
        raise TooLarge(f"The message is over the limit of {settings.MAX_BODY_BYTES} bytes.")
    return validated(commands.ProtocolCommand, parse_json(message))
