"""The admin site, with room for pages that are not a model's."""

from collections.abc import Callable
from functools import wraps
from http import HTTPStatus
from typing import Any

from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse

from agentserver.console import audit, display, navigation, refusals, signin, whole

View = Callable[..., Any]

_pages: list[tuple[str, str, View]] = []
_REFUSAL_TITLES = {403: "Your account may not do this", 404: "There is nothing here"}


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

    def password_change(self, request: HttpRequest, extra_context: Any = None) -> Any:
        with transaction.atomic():
            response = super().password_change(request, extra_context)
            if response.status_code == HTTPStatus.FOUND:
                subject = f"Account {request.user.get_username()}"
                audit.record(request, "change account", subject, "Changed their own password.")
        return response

    def admin_view(self, view: Any, cacheable: bool = False) -> Any:
        @wraps(view)
        def explaining(request: HttpRequest, *arguments: Any, **named: Any) -> Any:
            try:
                response = whole.serving(view)(request, *arguments, **named)
            except refusals.REFUSALS as error:
                return _refuse(request, *refusals.explain(error))
            if response.status_code == HTTPStatus.METHOD_NOT_ALLOWED:
                return _refuse(request, response.status_code, refusals.NEEDS_A_BUTTON)
            return response

        for_staff = super().admin_view(explaining, cacheable)

        @wraps(for_staff)
        def signed_in(request: HttpRequest, *arguments: Any, **named: Any) -> Any:
            if request.method == "POST" and not self.has_permission(request):
                return _sign_in_again(request) or for_staff(request, *arguments, **named)
            return for_staff(request, *arguments, **named)

        return signed_in

    def get_urls(self) -> list[Any]:
        pages: list[URLPattern] = [
            path(route, self.admin_view(view), name=name) for route, name, view in _pages
        ]
        return [*pages, *super().get_urls()]

    def each_context(self, request: HttpRequest) -> dict[str, Any]:
        context = super().each_context(request)
        return {**context, "navigation": navigation.sections(request, context["available_apps"])}


def _refuse(request: HttpRequest, status: int, reason: str) -> HttpResponse:
    """Show a refusal on the page that the person came from, or else on one of its own."""
    title = _REFUSAL_TITLES.get(status, "This cannot be shown")
    context = {"reason": reason, "onward": navigation.section_url(request)}
    back = refusals.send_back(request, status, reason)
    return back or render(request, "console/refusal.html", title, status=status, **context)


def _sign_in_again(request: HttpRequest) -> HttpResponse | None:
    """Lead through the sign-in page to a form's own page, since a POST cannot be resumed."""
    if request.path == reverse("admin:logout") or not (url := refusals.came_from(request)):
        return None
    messages.warning(request, "Nothing was done, as you had been signed out. Please try again.")
    return redirect(display.admin_url("login", next=url))
