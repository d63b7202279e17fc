"""Notices edits to a project's code, its config and its env file."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import watchfiles

from agentserver.embedded.sources import is_source, linked_packages, source_directories
from agentserver.embedded.supervisor import say
from agentserver.project import javascript
from agentserver.project.config import Project, local_path
from agentserver.protocols.ui.sources import affects_bundle


class Watcher:
    """Sets `changed` to the first file that changes, and then stops watching."""

    def __init__(self, project: Project) -> None:
        self.changed: Path | None = None
        self._files = {project.path, *filter(None, [project.env_file]), *_graph_files(project)}
        self._project = project
        self._roots = {project.root, *project.dependency_dirs}
        self._suffixes = {".py"}
        if entries := [each.file for each in javascript.references(project)]:
            self._files.update(entries, filter(None, [javascript.tsconfig(project)]))
            self._roots.update(linked_packages(entries))
            self._suffixes.update(javascript.SUFFIXES)
        self._stop = threading.Event()
        self._began = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()
        self._began.wait()  # Or an edit just after the project is read could be missed.

    def close(self) -> None:
        self._stop.set()
        self._thread.join()

    def _watch(self) -> None:
        try:
            while not self.changed and not self._stop.is_set():
                # A directory may go between being listed and being watched.
                with suppress(FileNotFoundError):
                    self._watch_until_directories_change()
        except OSError as error:
            say(f"Edits will not reload the server: {error}")
        finally:
            self._began.set()

    def _watch_until_directories_change(self) -> None:
        # Each directory by itself: a recursive watch would descend into all that is skipped.
        directories = {file.parent for file in self._files if file.parent.is_dir()}
        directories.update(each for root in self._roots for each in source_directories(root))
        for changes in watchfiles.watch(
            *directories,
            watch_filter=None,
            recursive=False,
            stop_event=self._stop,
            ignore_permission_denied=True,
            rust_timeout=1,
            yield_on_timeout=True,
        ):
            self._began.set()
            paths = [Path(path) for _, path in changes]
            added = [Path(path) for kind, path in changes if kind == watchfiles.Change.added]
            new = [each for path in added if is_source(path) for each in source_directories(path)]
            paths += [file for directory in new for file in directory.glob("*.*")]
            self.changed = next(filter(self._matters, paths), None)
            if self.changed or new:
                return

    def _matters(self, path: Path) -> bool:
        is_code = path.suffix in self._suffixes or affects_bundle(self._project, path)
        return path in self._files or (is_code and not path.name.startswith("."))


def _graph_files(project: Project) -> Iterator[Path]:
    for entry in project.graphs.values():
        source = entry.path.rpartition(":")[0] or entry.path
        if source.endswith(".py"):
            yield local_path(project.root, source)
