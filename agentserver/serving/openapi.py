"""The OpenAPI document: the built-in routes that are enabled, the app's own, and its security."""

from functools import cache

from django.conf import settings
from drf_spectacular.generators import SchemaGenerator
from starlette.applications import Starlette
from starlette.schemas import BaseSchemaGenerator
from yaml import YAMLError

from agentserver.auth import callers
from agentserver.encoding import Json
from agentserver.serving import customapp, examples, routes

_API_KEY = callers.AuthOpenApi(
    securitySchemes={"ApiKey": {"type": "apiKey", "in": "header", "name": "x-api-key"}},
    security=[{}, {"ApiKey": []}],
)


@cache
def document() -> Json:
    whole = SchemaGenerator().get_schema(public=True)
    whole["paths"] = {p: item for p, item in whole["paths"].items() if routes.is_served(p)}
    examples.add_to(whole)
    if app := customapp.load():
        _add(whole, app.openapi() if hasattr(app, "openapi") else {"paths": _starlette_paths(app)})
    if security := callers.config().openapi if callers.config().path else _API_KEY:
        _secure(whole, security)
    if settings.MOUNT_PREFIX:
        whole["servers"] = [{"url": settings.MOUNT_PREFIX}]
    return whole


def _add(whole: Json, custom: Json) -> None:
    whole["paths"] = {**whole["paths"], **custom.get("paths", {}), **whole["paths"]}
    for kind, named in custom.get("components", {}).items():
        whole["components"][kind] = {**named, **whole["components"].get(kind, {})}


def _starlette_paths(app: Starlette) -> Json:
    generator, paths = BaseSchemaGenerator(), Json()
    for endpoint in generator.get_endpoints(app.routes):
        try:
            described = generator.parse_docstring(endpoint.func)
        except YAMLError:
            described = {}
        operation = {"responses": {"200": {"description": ""}}, **described}
        paths.setdefault(endpoint.path, {})[endpoint.http_method] = operation
    return paths


def _secure(whole: Json, security: callers.AuthOpenApi) -> None:
    whole["components"].setdefault("securitySchemes", {}).update(security.securitySchemes)
    whole["security"] = security.security
    for path, methods in security.paths.items():
        for method, required in methods.items():
            if operation := whole["paths"].get(path, {}).get(method.lower()):
                operation["security"] = required
