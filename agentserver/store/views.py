import logging
from typing import Any

from django.http import HttpResponse
from langgraph.store.base import InvalidNamespaceError
from rest_framework.exceptions import APIException
from rest_framework.request import Request

from agentserver.core.api import ApiView, endpoint, no_content, reply
from agentserver.core.encoding import Json
from agentserver.core.errors import Invalid
from agentserver.store import backend, serializers
from agentserver.store.errors import EmbeddingFailed, InvalidOperation

logger = logging.getLogger(__name__)


class BadGateway(APIException):
    status_code = 502


class StoreView(ApiView):
    def allowed(self, action: str, **asked: Any) -> Json:
        """The arguments as the app's handler left them. Items have no metadata to filter on."""
        self.caller.authorize("store", action, asked)
        return {**asked, "namespace": tuple(asked["namespace"] or ())}

    def handle_exception(self, exc: Exception) -> Any:
        if isinstance(exc, InvalidNamespaceError | InvalidOperation | NotImplementedError):
            exc = Invalid(str(exc))
        elif isinstance(exc, EmbeddingFailed):
            logger.error("Embedding failed", exc_info=exc)
            exc = BadGateway("store.index.embed failed. The server's log has the cause.")
        return super().handle_exception(exc)


class Items(StoreView):
    @endpoint(query=serializers.StoreGet, returns=serializers.StoreItem)
    def get(self, request: Request, query: Json) -> HttpResponse:
        """Get an item, or null if there is none."""
        namespace = tuple(query["namespace"].split(".")) if query["namespace"] else ()
        asked = self.allowed("get", namespace=namespace, key=query["key"])
        item = backend.for_requests().get(
            asked["namespace"], asked["key"], refresh_ttl=query["refresh_ttl"]
        )
        return reply(item and item.dict())

    @endpoint(body=serializers.StorePut, returns=None)
    def put(self, request: Request, body: Json) -> HttpResponse:
        """Store an item, replacing any under the same namespace and key."""
        asked = self.allowed("put", **body)
        ttl = {"ttl": asked["ttl"]} if "ttl" in asked else {}
        backend.for_requests().put(
            asked["namespace"], asked["key"], asked["value"], asked["index"], **ttl
        )
        return no_content()

    @endpoint(body=serializers.StoreDelete, returns=None)
    def delete(self, request: Request, body: Json) -> HttpResponse:
        """Delete an item if it exists."""
        asked = self.allowed("delete", **body)
        backend.for_requests().delete(asked["namespace"], asked["key"])
        return no_content()


class Search(StoreView):
    @endpoint(body=serializers.StoreSearch, returns=serializers.StoreItems)
    def post(self, request: Request, body: Json) -> HttpResponse:
        """Search under a namespace: by meaning with a query, otherwise newest first."""
        options = {name: body[name] for name in ("filter", "query", "limit", "offset")}
        asked = self.allowed("search", namespace=body["namespace_prefix"], **options)
        found = backend.for_requests().search(
            asked["namespace"],
            refresh_ttl=body["refresh_ttl"],
            **{name: asked[name] for name in options},
        )
        return reply({"items": [item.dict() for item in found]})


class Namespaces(StoreView):
    @endpoint(body=serializers.StoreListNamespaces, returns=serializers.StoreNamespaces)
    def post(self, request: Request, body: Json) -> HttpResponse:
        """List the namespaces that hold an item. The label `*` matches any one label."""
        options = {name: body[name] for name in ("suffix", "max_depth", "limit", "offset")}
        asked = self.allowed("list_namespaces", namespace=body["prefix"], **options)
        found = backend.for_requests().list_namespaces(
            prefix=asked["namespace"], **{name: asked[name] for name in options}
        )
        return reply({"namespaces": found})
