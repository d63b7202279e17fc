"""Sets Django up, on the server's settings or on a project's that build on them."""

import gc
import importlib
import importlib.util
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

import django
from django import conf
from django.core.exceptions import ImproperlyConfigured
from django.utils.functional import empty

from agentserver import project
from agentserver.project import nameclashes, usercode
from agentserver.project.env import ConfigError

logger = logging.getLogger(__name__)

VARIABLE = "DJANGO_SETTINGS_MODULE"
OURS = "agentserver.settings"

_HOW = f"A project's settings begin with `from {OURS} import *`; see docs/django.md."
_ADVICE = {
    "ROOT_URLCONF": "Add routes with http.app",
    "DATABASES": "Name the default database with DATABASE_URI, and add others under other aliases",
    "CACHES": "Add caches under other aliases",
    "DEFAULT_AUTO_FIELD": "Set default_auto_field in your AppConfig",
    "INSTALLED_APPS": "Add to it with +=",
    "MIDDLEWARE": "Add to it with +=",
}


class _UnrelatedSettings(Exception):
    """The settings module is not meant for this server."""


def collect_garbage_less_often() -> None:
    """At Python's default of 700, collecting takes a good part of start-up and of each run."""
    gc.set_threshold(50_000)


@contextmanager
def _sparing_the_collector() -> Iterator[None]:
    """What start-up loads is there to stay, so searching it for garbage only takes time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()


@_sparing_the_collector()
def set_up(asked_for: str | None = None) -> None:
    """Choose the settings module and call `django.setup`.

    `asked_for` is the value of --settings, which must be honoured. DJANGO_SETTINGS_MODULE may be
    meant for another program, so it is skipped, with a warning, if it does not build on ours.
    """
    nameclashes.import_server_apps()
    project.apply_env()
    named = (
        [asked_for]
        if asked_for
        else [os.environ.get(VARIABLE), project.current().env.get(VARIABLE)]
    )
    chosen, warnings = OURS, []
    for name in dict.fromkeys(filter(None, named)):
        try:
            if name != OURS:
                _check(_import_settings(name))
        except _UnrelatedSettings as reason:
            if asked_for:
                raise ConfigError(f"--settings {name}: {reason}. {_HOW}") from None
            # Importing them may have had Django load them.
            conf.settings._wrapped = empty
            warnings.append(f"{VARIABLE}={name} is not used: {reason}. {_HOW}")
        else:
            chosen = name
            break
    given, os.environ[VARIABLE] = os.environ.get(VARIABLE), chosen
    if chosen == OURS:
        django.setup(set_prefix=False)
    else:
        _set_up_with_the_projects_apps(chosen)
    if given and warnings:  # It stays the app's, for the programs that the app starts.
        os.environ[VARIABLE] = given
    for warning in warnings:
        logger.warning("%s", warning)


def _import_settings(name: str) -> ModuleType:
    usercode.make_importable_early()
    try:
        module = importlib.import_module(nameclashes.resolve(name))
    except ConfigError:
        raise
    except (Exception, SystemExit) as error:
        if _mentions_us(name):
            raise ConfigError(f"The settings {name}: {usercode.format_error(error)}") from None
        raise _UnrelatedSettings(
            f"it cannot be imported ({type(error).__name__}: {error})"
        ) from None
    if not hasattr(module, "AGENTSERVER_NEEDS"):
        raise _UnrelatedSettings("it does not build on Agent Server's settings")
    return module


def _mentions_us(name: str) -> bool:
    """Whether settings that failed to import were meant for this server."""
    if OURS in sys.modules:
        return True
    try:
        spec = importlib.util.find_spec(nameclashes.resolve(name))
        return bool(spec and spec.origin and OURS.encode() in Path(spec.origin).read_bytes())
    except Exception:
        return False


def _check(settings: ModuleType) -> None:
    """Refuse a project's settings if they change or drop something that the server needs."""
    for name, needed in settings.AGENTSERVER_NEEDS.items():
        given = getattr(settings, name, needed)
        if isinstance(needed, dict):
            lost = [key for key in needed if given.get(key) != needed[key]]
        elif isinstance(needed, list):
            lost = [item for item in needed if item not in given]
        else:
            lost = [] if given == needed else [needed]
        if lost:
            advice = _ADVICE.get(name, "Leave the server's value as it is")
            raise ConfigError(
                f"The settings {settings.__name__}: {name} changes or leaves out {lost[0]!r}, "
                f"which Agent Server needs. {advice}."
            )
    added = list(settings.INSTALLED_APPS)
    for app in settings.AGENTSERVER_NEEDS["INSTALLED_APPS"]:
        added.remove(app)
    for app in added:
        if (top := app.partition(".")[0]) in nameclashes.OUR_APPS:
            raise ConfigError(
                f"The settings {settings.__name__}: the app {app!r} is ambiguous, because Agent "
                f"Server has an app named {top!r}. Move yours into a package of another name."
            )


def _set_up_with_the_projects_apps(name: str) -> None:
    os.environ[VARIABLE] = nameclashes.resolve(name)
    try:
        django.setup(set_prefix=False)
    except ConfigError:
        raise
    except Exception as error:
        if isinstance(error, ImproperlyConfigured) and "aren't unique" in str(error):
            raise ConfigError(
                f"The settings {name}: {error}. Agent Server's own apps and Django's are listed "
                "already. If the app is yours, give its AppConfig another `label`."
            ) from None
        raise ConfigError(f"The settings {name}: {usercode.format_error(error)}") from None
    # Late, since `dev` and the fork server's first moments have no need of the database's drivers.
    importlib.import_module("agentserver.db.appconnections").look_after()
