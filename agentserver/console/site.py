"""The admin site, with room for pages that are not a model's."""

from collections.abc import Callable
from functools import wraps
from http import HTTPStatus
from typing import Any

from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from rest_framework.exceptions import APIException

from agentserver.api.errors import describe_error
from agentserver.console import navigation, signin

View = Callable[..., Any]

_pages: list[tuple[str, str, View]] = []


def page(route: str, name: str, permission: str | None) -> Callable[[View], View]:
    """Serve a view as `admin:<name>` to staff who hold `permission`. Import it from an admin.py."""

    def declare(view: View) -> View:
        @wraps(view)
        def guarded(request: HttpRequest, **arguments: Any) -> Any:
            if permission:
                require(request, permission)
            return view(request, **arguments)

        _pages.append((route, name, guarded))
        return view

    return declare


def require(request: HttpRequest, permission: str) -> None:
    """Raise `PermissionDenied` unless the user holds the permission."""
    if not request.user.has_perm(permission):
        raise PermissionDenied(f"This needs the permission {permission}.")


def render(
    request: HttpRequest, template: str, title: str, *, status: int = 200, **context: Any
) -> HttpResponse:
    """Render a template inside the admin's frame."""
    context = {**admin.site.each_context(request), "title": title, **context}
    return TemplateResponse(request, template, context, status=status)


class ConsoleSite(admin.AdminSite):
    """Django's admin site, with our sidebar, extra pages and error pages."""

    site_header = site_title = "Agent Server"
    site_url = None
    login_form = signin.SignInForm

    def login(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        response = super().login(request, extra_context)
        context = getattr(response, "context_data", None)  # A redirect has none.
        if context and context["form"].throttled:
            response.status_code = HTTPStatus.TOO_MANY_REQUESTS.value
            response["Retry-After"] = signin.WINDOW_SECONDS
        return response

    def admin_view(self, view: Any, cacheable: bool = False) -> Any:
        @wraps(view)
        def explaining(request: HttpRequest, *arguments: Any, **named: Any) -> Any:
            try:
                return view(request, *arguments, **named)
            except PermissionDenied as error:
                status, reason = 403, str(error) or "Your account may not do this."
            except APIException as error:
                status, reason, _ = describe_error(error)
            title = HTTPStatus(status).phrase
            return render(request, "console/page.html", title, status=status, lead=reason)

        return super().admin_view(explaining, cacheable)

    def get_urls(self) -> list[Any]:
        pages: list[URLPattern] = [
            path(route, self.admin_view(view), name=name) for route, name, view in _pages
        ]
        return [*pages, *super().get_urls()]

    def each_context(self, request: HttpRequest) -> dict[str, Any]:
        context = super().each_context(request)
        return {**context, "navigation": navigation.sections(request, context["available_apps"])}
