"""What the fork server imports for its copies, and how it tells when that will not do."""

import os
import pkgutil
import site
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from types import ModuleType

from django.apps import apps

from agentserver import project, startup
from agentserver.embedded import libraries, variables

SERVER = (
    "agentserver.serving.routing",
    "agentserver.serving.scheduler",
    "agentserver.serving.worker",
    "agentserver.urls",
)


class Preloaded:
    """The modules that every command would otherwise import for itself."""

    def __init__(self, *, has_own_settings: bool) -> None:
        self._since = time.time()
        self.variables_read: set[str] = set()
        self._files: set[str] = set()
        project.apply_env()  # First, since libraries read some variables as they are imported.
        # Settings are the project's code, and the server's apps cannot load without them.
        self._wants_server = not (has_own_settings or os.environ.get(startup.VARIABLE))

    def load_libraries(self) -> None:
        # Only a project's settings would come before the server's own libraries.
        before_settings = set() if self._wants_server else self.variables_read
        with variables.noting_reads(before_settings):
            _try_to_import(libraries.OF_THE_SERVER)
        with variables.noting_reads(self.variables_read):
            _try_to_import(libraries.used_by(project.current()))
        self._files.update(_loaded_files())

    def load_server(self) -> None:
        """Set Django up, once. The settings read `services.env`, so `dev` must have written it."""
        if self._wants_server:
            self._wants_server = False
            startup.set_up()
            for name in (*SERVER, *_migrations()):
                import_module(name)
            self._files.update(_loaded_files())

    def is_current(self) -> bool:
        """False once a loaded file has been edited, or a package installed or removed."""
        places = [*filter(os.path.isdir, _package_directories()), *self._files]
        try:
            return all(os.stat(place).st_ctime < self._since for place in places)
        except OSError:
            return False


def _try_to_import(names: Iterable[str]) -> None:
    for name in names:
        with suppress(Exception):  # Whoever needs it will meet the error, and report it.
            import_module(name)


def _migrations() -> Iterable[str]:
    """Every process reads these, to check that the database is up to date."""
    for app in apps.get_app_configs():
        for module in pkgutil.iter_modules([os.path.join(app.path, "migrations")]):
            yield f"{app.name}.migrations.{module.name}"


def _loaded_files() -> Iterable[str]:
    modules = [each for each in list(sys.modules.values()) if isinstance(each, ModuleType)]
    return filter(os.path.isfile, (vars(each).get("__file__") or "" for each in modules))


def _package_directories() -> list[str]:
    return [*site.getsitepackages(), site.getusersitepackages()]
