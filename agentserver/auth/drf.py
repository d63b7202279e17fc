"""Giving DRF's requests their caller."""

from typing import Any

from rest_framework.authentication import BaseAuthentication
from rest_framework.request import Request
from starlette import requests

from agentserver.auth import apikeys, authenticator
from agentserver.auth.callers import UNRESTRICTED, Caller, User
from agentserver.auth.models import ApiKey
from agentserver.background import eventloop


class CallerAuthentication(BaseAuthentication):
    """Makes `request.user` a `Caller`.

    A request from the network was authenticated before it reached Django. One from Django's test
    client is authenticated here, in the same way.
    """

    def authenticate(self, request: Any) -> tuple[Caller, None]:
        return request.scope.get("caller") or self._authenticate_here(request), None

    def _authenticate_here(self, request: Any) -> Caller:
        if request.parser_context["view"].public:
            return UNRESTRICTED
        if not (handler := authenticator.current()):
            return apikeys.authenticate(request.scope) if ApiKey.objects.exists() else UNRESTRICTED
        body = request.body

        async def receive() -> Any:
            return {"type": "http.request", "body": body}

        scope = {**request.scope, "path_params": request.parser_context["kwargs"]}
        return eventloop.call(handler.caller(requests.Request(scope, receive)))


def caller_of(request: Request) -> Caller:
    """The request's caller. `force_authenticate` may have put a Django user in its place."""
    user: Any = request.user
    return user if isinstance(user, Caller) else Caller.of(User({"identity": user.get_username()}))
