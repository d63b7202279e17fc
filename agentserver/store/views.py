"""API views that get, put, delete and search store items."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from django.http import HttpResponse
from langgraph.store.base import BaseStore, InvalidNamespaceError
from rest_framework.exceptions import APIException
from rest_framework.request import Request

from agentserver.api.errors import Forbidden, Invalid
from agentserver.api.responses import LaterResponse, no_content, reply
from agentserver.api.views import ApiView, endpoint
from agentserver.encoding import Json
from agentserver.store import backend, serializers
from agentserver.store.errors import EmbeddingFailed, InvalidOperation

logger = logging.getLogger(__name__)

T = TypeVar("T")


class BadGateway(APIException):
    status_code = 502


class StoreView(ApiView):
    def allowed(self, action: str, **asked: Any) -> Json:
        """Ask the app's handler, and return the arguments as it left them. Filters don't apply."""
        self.caller.authorize("store", action, asked)
        return {**asked, "namespace": tuple(asked["namespace"] or ())}


def _respond_later(
    operation: Callable[[BaseStore], Awaitable[T]], respond: Callable[[T], HttpResponse]
) -> LaterResponse:
    """Do a store operation after the view returns, so that a slow embedding holds no thread."""

    async def answer() -> HttpResponse:
        try:
            return respond(await operation(backend.for_requests()))
        except (InvalidNamespaceError, InvalidOperation, NotImplementedError) as error:
            raise Invalid(str(error)) from None
        except EmbeddingFailed:
            logger.exception("Embedding failed")
            raise BadGateway("store.index.embed failed. The server's log has the cause.") from None

    return LaterResponse(answer)


class Items(StoreView):
    @endpoint(query=serializers.StoreGet, returns=serializers.StoreItem)
    def get(self, request: Request, query: Json) -> HttpResponse:
        """Get an item, or null if there is none."""
        namespace = tuple(query["namespace"].split(".")) if query["namespace"] else ()
        asked = self.allowed("get", namespace=namespace, key=query["key"])
        return _respond_later(
            lambda store: store.aget(
                asked["namespace"], asked["key"], refresh_ttl=query["refresh_ttl"]
            ),
            lambda item: reply(item and item.dict()),
        )

    @endpoint(body=serializers.StorePut, returns=None)
    def put(self, request: Request, body: Json) -> HttpResponse:
        """Store an item, replacing any under the same namespace and key."""
        asked = self.allowed("put", **body)
        options = {name: asked[name] for name in body}
        return _respond_later(lambda store: store.aput(**options), lambda _: no_content())

    @endpoint(body=serializers.StoreDelete, returns=None)
    def delete(self, request: Request, body: Json) -> HttpResponse:
        """Delete an item if it exists."""
        asked = self.allowed("delete", **body)
        return _respond_later(
            lambda store: store.adelete(asked["namespace"], asked["key"]), lambda _: no_content()
        )


class Search(StoreView):
    @endpoint(body=serializers.StoreSearch, returns=serializers.StoreItems)
    def post(self, request: Request, body: Json) -> HttpResponse:
        """Search under a namespace: by meaning with a query, otherwise newest first."""
        options = {name: body[name] for name in ("filter", "query", "limit", "offset")}
        asked = self.allowed("search", namespace=body["namespace_prefix"], **options)
        options = {name: asked[name] for name in options} | {"refresh_ttl": body["refresh_ttl"]}
        return _respond_later(
            lambda store: store.asearch(asked["namespace"], **options),
            lambda found: reply({"items": [item.dict() for item in found]}),
        )


class Namespaces(StoreView):
    @endpoint(body=serializers.StoreListNamespaces, returns=serializers.StoreNamespaces)
    def post(self, request: Request, body: Json) -> HttpResponse:
        """List the namespaces that hold an item. The label `*` matches any one label."""
        options = {name: body[name] for name in ("suffix", "max_depth", "limit", "offset")}
        asked = self.allowed("list_namespaces", namespace=body["prefix"], **options)
        if self.caller.identity == "*" and "*" in (*asked["namespace"], *(asked["suffix"] or ())):
            # A handler that confines callers to their identity would give this one everybody's.
            raise Forbidden("The identity '*' cannot list namespaces by that label, a wildcard.")
        options = {name: asked[name] for name in options}
        return _respond_later(
            lambda store: store.alist_namespaces(prefix=asked["namespace"], **options),
            lambda found: reply({"namespaces": found}),
        )
