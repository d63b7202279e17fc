"""The admin's sidebar, with the links that the user may follow."""

from dataclasses import dataclass
from typing import Any

from django.apps import apps as installed
from django.http import HttpRequest
from django.urls import NoReverseMatch, reverse

from agentserver.project import nameclashes

# Each entry is a label, the name of a URL, and the permission that shows it.
_SECTIONS = {
    "": [
        ("Dashboard", "index", "runs.view_run"),
        ("Approval inbox", "inbox", "threads.view_thread"),
    ],
    "Activity": [
        ("Threads", "threads_thread_changelist", "threads.view_thread"),
        ("Runs", "runs_run_changelist", "runs.view_run"),
        ("Failed runs", "run_steps_failure_changelist", "run_steps.view_failure"),
        ("Queue", "queue", "runs.view_run"),
        ("Usage", "usage", "run_steps.view_usagetotal"),
        ("Crons", "crons_cron_changelist", "crons.view_cron"),
        ("Webhooks", "webhooks_delivery_changelist", "webhooks.view_delivery"),
        ("Feedback", "feedback_feedback_changelist", "feedback.view_feedback"),
        ("Workers", "runs_workerprocess_changelist", "runs.view_workerprocess"),
    ],
    "Audit": [
        ("Interrupted runs", "interruptions", "runs.view_transition"),
        ("Audit trail", "runs_transition_changelist", "runs.view_transition"),
        ("Staff actions", "console_staffaction_changelist", "console.view_staffaction"),
    ],
    "Privacy": [
        ("Export a user", "export_user", "console.export_user"),
        ("Erase a user", "erase_user", "console.erase_user"),
    ],
    "Build": [
        ("Assistants", "assistants_assistant_changelist", "assistants.view_assistant"),
        ("Playground", "playground", "playground.use_playground"),
        ("Tool registry", "tools_tool_changelist", "tools.view_tool"),
        ("Store", "store_storeitem_changelist", "store.view_storeitem"),
    ],
    "Access": [
        ("Staff", "auth_user_changelist", "auth.view_user"),
        ("Groups", "auth_group_changelist", "auth.view_group"),
        ("API keys", "core_apikey_changelist", "core.view_apikey"),
    ],
}


@dataclass
class Link:
    label: str
    url: str
    current: bool = False


@dataclass
class Section:
    title: str
    links: list[Link]
    folded: bool = False


def sections(request: HttpRequest, apps: list[dict[str, Any]]) -> list[Section]:
    """The named pages, the project's own apps, then every other model that the user may see."""
    found = [Section(title, _links(request, entries)) for title, entries in _SECTIONS.items()]
    found += [Section(app["name"], _model_links(app)) for app in apps if _is_project_app(app)]
    named = [link for section in found for link in section.links]
    listed = {link.url for link in named}
    others = [link for app in apps for link in _model_links(app) if link.url not in listed]
    if here := [link for link in (*named, *others) if _is_under(request.path, link.url)]:
        max(here, key=lambda link: len(link.url)).current = True
    found.append(Section("Tables", others, folded=not any(link.current for link in others)))
    return [section for section in found if section.links]


def section_url(request: HttpRequest) -> str:
    """The sidebar's page that the request's page belongs to, or else the home page."""
    links = [link for entries in _SECTIONS.values() for link in _links(request, entries)]
    above = [link.url for link in links if _is_under(request.path, link.url)]
    return max(above, key=len, default=reverse("admin:index"))


def _is_project_app(app: dict[str, Any]) -> bool:
    module = installed.get_app_config(app["app_label"]).name
    return not (nameclashes.is_server_app(module) or module.startswith("django."))


def _model_links(app: dict[str, Any]) -> list[Link]:
    return [
        Link(model["name"], model["admin_url"]) for model in app["models"] if model["admin_url"]
    ]


def _is_under(path: str, url: str) -> bool:
    return path == url if url == reverse("admin:index") else path.startswith(url)


def _links(request: HttpRequest, entries: list[tuple[str, str, str]]) -> list[Link]:
    return [
        Link(label, url)
        for label, name, permission in entries
        if request.user.has_perm(permission) and (url := _url(name))
    ]


def _url(name: str) -> str | None:
    try:
        return reverse(f"admin:{name}")
    except NoReverseMatch:
        return None
