"""Which built-in route a path names, if any."""

import re
import sys
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from django.contrib.staticfiles import finders
from django.urls import Resolver404, ResolverMatch, get_resolver
from starlette.types import Scope

from agentserver.project import http

SOCKET_URLCONF = "agentserver.protocols.events.socket_urls"

# What each `http.disable_*` removes. A path belongs to the first group that it matches.
_GROUPS = {
    "runs": re.compile(
        r"/(runs|(assistants/[^/]+/)?invocations|threads/[^/]+/(runs|commands))(/|$)"
    ),
    "threads": re.compile(r"/threads(/|$)"),
    "assistants": re.compile(r"/assistants(/|$)"),
    "store": re.compile(r"/store(/|$)"),
    "mcp": re.compile(r"/mcp(/|$)"),
    "a2a": re.compile(r"/(a2a(/|$)|\.well-known/agent)"),
    "ui": re.compile(r"/ui(/|$)"),
    "meta": re.compile(r"/(info|metrics|docs|openapi\.json)?$"),
}

# Routes that came after the first release. An app that already had such a path keeps it.
_NEWER = {
    "",
    "runs/usage",
    "threads/<thread_id>/runs/<run_id>/steps",
    "threads/<thread_id>/runs/<run_id>/usage",
    "threads/<thread_id>/messages",
}
_left_to_the_app: set[str] = set()


class Located(NamedTuple):
    path: str
    match: ResolverMatch | None

    @property
    def public(self) -> bool:
        return self.match is not None and is_public(self.match.func)


def locate(scope: Scope) -> Located:
    """The request's built-in route. It is resolved again only if middleware rewrites the path."""
    path = route_path(scope)
    located = scope.get("located")
    if located is None or located.path != path:
        match = None if is_disabled(path) else resolve(path, scope["type"])
        located = scope["located"] = Located(path, match)
        if match and (observed := scope.get("observed")):
            observed.matched(match)
    return located


def route_path(scope: Scope) -> str:
    path, root = scope["path"], scope.get("root_path", "")
    return (path.removeprefix(root) or "/") if f"{path}/".startswith(f"{root}/") else path


def resolve(path: str, protocol: str = "http") -> ResolverMatch | None:
    """The built-in route, by Django's URLconf. The admin's pages are not API routes."""
    try:
        match = get_resolver(None if protocol == "http" else SOCKET_URLCONF).resolve(path)
    except Resolver404:
        return None
    return None if match.app_name == "admin" or match.route in _left_to_the_app else match


def give_way_to(path: str) -> None:
    """Leave a path of the project's app to it, if the built-in route there is a newer one."""
    if (match := resolve(example_of(path))) and match.route in _NEWER:
        _left_to_the_app.add(match.route)


def is_served(path: str, protocol: str = "http") -> bool:
    """Whether a built-in route answers at a path, which may have `{parameters}`."""
    example = example_of(path)
    return resolve(example, protocol) is not None and not is_disabled(example)


def example_of(path: str) -> str:
    return re.sub(r"{[^}]*}", "0", path)


def is_public(view: Any) -> bool:
    owner = getattr(view, "view_class", None) or getattr(view, "consumer_class", view)
    return getattr(owner, "public", False) is True


def is_disabled(path: str) -> bool:
    if not (disabled := _disabled_groups()):
        return False
    return next((name for name, paths in _GROUPS.items() if paths.match(path)), None) in disabled


def is_under_site(path: str) -> bool:
    return path.startswith(("/admin/", "/static/")) or path == "/admin"


def is_site_page(path: str) -> bool:
    """Whether the admin has this very page, so that an app keeps its own `/admin/x`."""
    if path.startswith("/static/"):
        return path.removeprefix("/static/") in _static_files()
    if not path.startswith("/admin/"):
        return path == "/admin"
    try:
        return get_resolver().resolve(path).func.__name__ != "catch_all_view"
    except Resolver404:
        return False


@cache
def _disabled_groups() -> set[str]:
    return {name for name in _GROUPS if getattr(http.config(), f"disable_{name}")}


@cache
def _static_files() -> set[str]:
    return {name for finder in finders.get_finders() for name, _ in finder.list([])}


def flattened(custom: Iterable[Any]) -> Iterable[Any]:
    """A custom app's routes, with those of included routers, which newer FastAPI keeps nested."""
    flatten = getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", iter)
    return flatten(custom)
